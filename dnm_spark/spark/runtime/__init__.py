"""Spark's machinery: the session, tasks, broadcasts, barrier stages and failures."""
