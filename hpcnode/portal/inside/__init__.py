"""Terminals, windows and notebooks: ways from a browser into its user's running job."""
