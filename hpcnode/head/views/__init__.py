"""What the shell and users read of the state. Nothing here changes it."""
