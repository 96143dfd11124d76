"""Backups: copying the state, doing so on a schedule, and checking and restoring one."""
