"""The names of owners, here and between sites.

A guest, who is another site's user, is `user@site`. Directories give local users such names too,
so a name alone never tells which it is: the job's record does.
"""

_APART = "grid:"  # No account's name has a colon.
ESCAPED_AT = "%40"


def guest_name(user: str, site: str, *, is_taken: bool = False) -> str:
    """`is_taken`: an account of this site has the usual name."""
    prefix = _APART if is_taken else ""
    return f"{prefix}{user}@{site}"


def split_guest(name: str) -> tuple[str, str]:
    """The user and the site. The site is empty for what `payer_name` gives of a local user."""
    user, found, site = name.removeprefix(_APART).rpartition("@")
    return (user, site) if found else (name, "")


def payer_name(local_user: str) -> str:
    """In charges the site follows the last @, and this site's name is left out."""
    return f"{local_user}@" if "@" in local_user else local_user


def owner_of_payer(name: str) -> str:
    return name.removesuffix("@")


def to_wire(user: str) -> str:
    """Release 0.1.0 cannot read a site's message whose user has an @."""
    return user.replace("@", ESCAPED_AT)


def from_wire(user: str) -> str:
    return user.replace(ESCAPED_AT, "@")
