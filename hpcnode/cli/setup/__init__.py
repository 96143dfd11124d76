"""The commands that set up, start and try an installation."""
