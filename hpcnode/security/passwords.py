"""Asking PAM about a password or an account. These calls block, sometimes for seconds."""

import ctypes
import os

from hpcnode.model.errors import Refused
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.text import native_bytes, quoted

_FOLDERS = ("/etc/pam.d", "/usr/lib/pam.d", "/usr/etc/pam.d")
# Whoever may not come in by ssh should not come in by the scheduler. Some systems' `other`
# denies everyone, so it comes last.
_STAND_INS = ("sshd", "password-auth", "other")

_SUCCESS, _PASSWORD_EXPIRED = 0, 12
_REMOTE_HOST_ITEM = 4
# Without it, the usual `nullok` lets any password into an account that has an empty one.
_DISALLOW_EMPTY = 1


def choose_service(configured: str) -> str | None:
    """The service to ask, or `None` on a machine without PAM.

    Only the default name has stand-ins: a mistyped one must not bring in a laxer policy.
    """
    is_default = configured == HeadConfig().pam_service
    for name in (configured, *_STAND_INS) if is_default else (configured,):
        if any(os.path.exists(os.path.join(folder, name)) for folder in _FOLDERS):
            return name
    if is_default:
        return None
    raise Refused(
        f"The head's PAM service {quoted(configured)} has no file in /etc/pam.d.",
        "An administrator must add it, or correct pam_service.",
    )


def is_password_right(configured: str, user: str, password: str, address: str) -> bool:
    """Whether PAM accepts both the password and the account."""
    service = choose_service(configured)
    if service is None:
        raise Refused(
            "The head's machine has no PAM, so it cannot check passwords.",
            "Ask an administrator for a token from `hpcnode cluscfg token USER`.",
        )
    if not password or "\0" in user + password:
        return False
    return _ask(service, user, password, address) == _SUCCESS


def is_account_open(configured: str, user: str, address: str) -> bool:
    """PAM's account checks alone, such as expiry, for a user who has proved who they are."""
    service = choose_service(configured)
    return not service or _ask(service, user, None, address) in (_SUCCESS, _PASSWORD_EXPIRED)


def _ask(service: str, user: str, password: str | None, address: str) -> int:
    import pam

    try:
        session = pam.PamAuthenticator()
    except (OSError, AttributeError):
        raise Refused(
            "The head cannot load PAM's library.", "An administrator must install libpam."
        ) from None
    authenticate = session.pam_authenticate

    # The library has no argument for the flag or the address, but lets its calls be replaced.
    def strictly(handle: object, flags: int) -> int:
        session.pam_set_item(handle, _REMOTE_HOST_ITEM, ctypes.c_char_p(address.encode()))
        return _SUCCESS if password is None else int(authenticate(handle, flags | _DISALLOW_EMPTY))

    session.pam_authenticate = strictly
    try:
        session.authenticate(
            native_bytes(user), native_bytes(password or ""), service, resetcreds=False
        )
    except UnicodeError:
        return -1
    return int(session.code)
