"""Tokens, logins and sealed secrets."""
