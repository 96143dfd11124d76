"""Starts and ends process trees. Uses only the standard library."""
