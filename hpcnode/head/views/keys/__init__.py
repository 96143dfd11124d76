"""Tokens, logins and authorities, as they are checked and shown."""
