"""A batch scheduler for Linux clusters."""
