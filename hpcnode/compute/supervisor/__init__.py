"""Carries out the core's effects with shepherds, and remembers them in the spool."""
