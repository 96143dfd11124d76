"""Accounts as CCS scripts name them."""

import pwd


def account_of(user: str) -> str:
    """`DOMAIN\\name` where a directory gives accounts such names, and otherwise the name in it."""
    if user.startswith("@"):
        return user  # a group
    try:
        return pwd.getpwnam(user).pw_name
    except (KeyError, ValueError):
        return user.rpartition("\\")[2] or user
