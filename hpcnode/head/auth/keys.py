"""The head's keys, which are rows of its database. No file holds one."""

from contextlib import suppress
from pathlib import Path

from hpcnode.head.events.access import AuthorityRotated
from hpcnode.head.events.cluster import KeysMade
from hpcnode.head.runtime.engine import Engine
from hpcnode.head.state.parts.access import AUTHORITY_KEY, LOGIN_KEY, SEALING_KEY, SERVER_KEY
from hpcnode.head.store.database import AUTHORITY_CERTIFICATE
from hpcnode.model import limits
from hpcnode.model.errors import Refused
from hpcnode.security import certificates
from hpcnode.security.certificates import Authority
from hpcnode.security.files import write_private
from hpcnode.security.sealing import Sealer, new_sealing_key
from hpcnode.security.tls import show_fingerprint


def provide_keys(engine: Engine) -> None:
    """Check the stored keys, and make those that are missing, for the next commit."""
    stored, path = engine.state.access.keys, engine.database.path
    if engine.state.nodes.by_name and AUTHORITY_KEY not in stored:
        raise Refused(
            f"{path} has lost the authority's key, so no node would trust this head.",
            "Restore the head from a backup.",
        )
    made = {}
    if AUTHORITY_KEY not in stored:
        made[AUTHORITY_KEY] = certificates.new_authority()
    if SEALING_KEY not in stored:
        made[SEALING_KEY] = new_sealing_key()
    keys = {**stored, **made}
    try:
        authority = Authority(keys[AUTHORITY_KEY])
        Sealer(keys[SEALING_KEY])
        Sealer(keys.get(LOGIN_KEY, keys[SEALING_KEY]))
    except ValueError:
        raise Refused(f"A key in {path} is damaged.", "Restore the head from a backup.") from None
    if AUTHORITY_KEY in made or not certificates.is_pair(stored.get(SERVER_KEY, b"")):
        # Peers trust the authority, so any new one will do.
        made[SERVER_KEY] = _new_server_pair(authority)
    if made:
        engine.apply(KeysMade(made))


def _new_server_pair(authority: Authority) -> bytes:
    key = certificates.new_key()
    public = certificates.public_key_of(key)
    return key + authority.issue("head", "head", public, limits.LONGEST_DURATION)


def rotation(old: Authority, by: str) -> AuthorityRotated:
    """Logins get a new key too, or a leaked copy of the old ones could still forge them."""
    pair, endorsement = old.successor()
    keys = {
        AUTHORITY_KEY: pair,
        SERVER_KEY: _new_server_pair(Authority(pair)),
        LOGIN_KEY: new_sealing_key(),
    }
    return AuthorityRotated(by, keys, show_fingerprint(old.fingerprint), old.pem, endorsement)


def write_certificate(folder: Path, authority: Authority) -> None:
    """It shows that a head has run here. In release 0.1.0 that file held the key too."""
    path = folder / AUTHORITY_CERTIFICATE
    with suppress(OSError):  # A full disk must not stop a start, and the next tries again.
        if not path.exists() or path.read_bytes() != authority.pem:
            write_private(path, authority.pem)
