"""Showing how far a job has got."""
