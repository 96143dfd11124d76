"""The commands that run a cluster."""
