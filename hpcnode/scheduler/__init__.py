"""Who runs where and when, and why a job waits. Pure functions."""
