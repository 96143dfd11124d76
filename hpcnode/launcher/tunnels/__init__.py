"""Connections from a client to what listens inside a task, and to its X11 display."""
