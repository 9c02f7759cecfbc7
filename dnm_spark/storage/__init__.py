"""Paths and URIs, and output folders that only ever show whole results."""
