"""Keys, and the authority that certifies them. A certificate names a role and a name."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from hpcnode.model.errors import BadInput
from hpcnode.security import tls

_PEM = forms.Encoding.PEM
_AUTHORITY_SECONDS = 100 * 365 * 86400


@dataclass(frozen=True, slots=True)
class Identity:
    role: str  # head, node or site
    name: str
    key_id: str
    public_key: bytes
    issued_at: float
    expires_at: float


def new_key() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(_PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())


def public_key_of(key_pem: bytes) -> bytes:
    public = forms.load_pem_private_key(key_pem, None).public_key()
    return public.public_bytes(_PEM, forms.PublicFormat.SubjectPublicKeyInfo)


def _load_public(public_pem: bytes) -> ec.EllipticCurvePublicKey:
    try:
        public = forms.load_pem_public_key(public_pem)
    except (ValueError, UnsupportedAlgorithm):
        public = None
    if not isinstance(public, ec.EllipticCurvePublicKey):
        raise BadInput("The public key cannot be read.", "Send an elliptic-curve key as PEM.")
    return public


def key_id(public_pem: bytes) -> str:
    public = _load_public(public_pem)
    der = public.public_bytes(forms.Encoding.DER, forms.PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(der).hexdigest()


def identity_of(certificate: bytes) -> Identity:
    """Read a certificate, as PEM (beside its key or not) or as DER."""
    is_pem = certificate.startswith(b"-----")
    load = x509.load_pem_x509_certificate if is_pem else x509.load_der_x509_certificate
    loaded = load(certificate)
    role, name = (
        str(loaded.subject.get_attributes_for_oid(oid)[0].value)
        for oid in (NameOID.ORGANIZATIONAL_UNIT_NAME, NameOID.COMMON_NAME)
    )
    public = loaded.public_key().public_bytes(_PEM, forms.PublicFormat.SubjectPublicKeyInfo)
    return Identity(
        role,
        name,
        key_id(public),
        public,
        loaded.not_valid_before_utc.timestamp(),
        loaded.not_valid_after_utc.timestamp(),
    )


def _subject(role: str, name: str) -> x509.Name:
    return x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, role),
            x509.NameAttribute(NameOID.COMMON_NAME, name),
        ]
    )


def _builder(
    subject: x509.Name, issuer: x509.Name, public: ec.EllipticCurvePublicKey, seconds: float
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer, subject, public, x509.random_serial_number(), now, now + timedelta(seconds=seconds)
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)


def new_authority(name: x509.Name | None = None) -> bytes:
    """A key and its own certificate."""
    key_pem = new_key()
    key = forms.load_pem_private_key(key_pem, None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    name = name or _subject("authority", key_id(public_key_of(key_pem))[:32])
    certificate = (
        _builder(name, name, key.public_key(), _AUTHORITY_SECONDS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .sign(key, hashes.SHA256())
    )
    return key_pem + certificate.public_bytes(_PEM)


def is_same_cluster(authority_pem: str, other_pem: str) -> bool:
    """Whether one authority follows the other, by their names. It catches slips, not impostors."""
    first, second = (x509.load_pem_x509_certificate(p.encode()) for p in (authority_pem, other_pem))
    return first.subject == second.subject


def is_pair(pem: bytes) -> bool:
    """Whether it holds a key, and a certificate for that key."""
    try:
        key = forms.load_pem_private_key(pem, None)
        return x509.load_pem_x509_certificate(pem).public_key() == key.public_key()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return False


class Authority:
    """The cluster's own certificate authority."""

    def __init__(self, pair: bytes) -> None:
        """Raises `ValueError` unless `pair` is as `new_authority` makes it."""
        key = forms.load_pem_private_key(pair, None) if is_pair(pair) else None
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("not an authority's key and certificate")
        self._key, self._certificate = key, x509.load_pem_x509_certificate(pair)
        self.pem = self._certificate.public_bytes(_PEM)
        self.name = identity_of(self.pem).name  # its successors have the same
        self.fingerprint = tls.fingerprint(self._certificate.public_bytes(forms.Encoding.DER))

    def successor(self) -> tuple[bytes, bytes]:
        """A new authority, and this one's endorsement, by which those who trust this accept it.

        It has the same name, since only such a certificate may stand below a path length of 0.
        """
        name = self._certificate.subject
        pair = new_authority(name)
        endorsement = _builder(name, name, _load_public(public_key_of(pair)), _AUTHORITY_SECONDS)
        constraints = x509.BasicConstraints(ca=True, path_length=0)
        return pair, self._sign(endorsement.add_extension(constraints, critical=True))

    def issue(self, role: str, name: str, public_pem: bytes, seconds: float) -> bytes:
        """Only the head's certificate can serve, so no node can pose as the head."""
        is_head = role == "head"
        usage = ExtendedKeyUsageOID.SERVER_AUTH if is_head else ExtendedKeyUsageOID.CLIENT_AUTH
        builder = (
            _builder(
                _subject(role, name), self._certificate.subject, _load_public(public_pem), seconds
            )
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
        )
        if is_head:
            names = x509.SubjectAlternativeName([x509.DNSName(tls.HEAD_NAME)])
            builder = builder.add_extension(names, critical=False)
        return self._sign(builder)

    def _sign(self, builder: x509.CertificateBuilder) -> bytes:
        # A cluster's authorities share a name, so the certificate must say which key signed it.
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        signed = builder.add_extension(issuer, critical=False).sign(self._key, hashes.SHA256())
        return signed.public_bytes(_PEM)
