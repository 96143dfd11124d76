"""Charging jobs for what they hold, and the hours that limits count."""
