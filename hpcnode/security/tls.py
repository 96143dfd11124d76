"""TLS 1.3 contexts, on the standard library alone so that clients start fast."""

import hashlib
import ssl

# The head is known by this name in its certificate, whatever its address.
HEAD_NAME = "head.hpcnode.invalid"
# A caller that asks for this name is shown the authority's own certificate, so that it can
# compare the fingerprint in its token before it trusts or says anything.
AUTHORITY_NAME = "authority.hpcnode.invalid"
# One head asks for this name when it calls the other. A head that is not active answers no other.
PEER_NAME = "peer.hpcnode.invalid"

_NO_CHECK_TIME = 0x200000  # OpenSSL's X509_V_FLAG_NO_CHECK_TIME


def fingerprint(authority_der: bytes) -> bytes:
    return hashlib.sha256(authority_der).digest()


def show_fingerprint(digest: bytes) -> str:
    return f"sha256:{digest.hex()}"


def _context(protocol: ssl._SSLMethod) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    # Only the head's clock judges lifetimes, after the handshake, where it can give a reason.
    context.verify_flags |= _NO_CHECK_TIME
    return context


def probe_context() -> ssl.SSLContext:
    """For fetching the authority's certificate (`AUTHORITY_NAME`). Send nothing over it."""
    context = _context(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _load_identity(context: ssl.SSLContext, identity: bytes) -> None:
    from hpcnode.launcher import syscalls  # It loads ctypes, which no client needs.

    # OpenSSL reads keys only from files. One in memory works on a full disk too.
    with open(syscalls.memfd_create("identity"), "wb", buffering=0) as file:
        file.write(identity)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")


def client_context(authority_pem: str, identity: bytes = b"") -> ssl.SSLContext:
    """For reaching `HEAD_NAME`. `identity` is a key and its certificate, as PEM."""
    context = _context(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=authority_pem)
    if identity:
        _load_identity(context, identity)
    return context


def server_context(authority_pem: str, identity: bytes) -> ssl.SSLContext:
    """A certificate is optional here, since joining and logging in come before one."""
    context = _context(ssl.PROTOCOL_TLS_SERVER)
    context.load_verify_locations(cadata=authority_pem)
    _load_identity(context, identity)
    context.verify_mode = ssl.CERT_OPTIONAL
    context.num_tickets = 0
    return context
