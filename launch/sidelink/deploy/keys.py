"""A deployment's certificates and keys. The authority's own key is never written, so nobody can issue more."""

import os
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from sidelink.deploy.settings import NODE_KEY, SECRET, ip_address
from sidelink_shared.transport import tls

_LIFETIME = timedelta(days=730)
_CLOCK_SKEW = timedelta(days=1)
_SECRET_BYTES = 32


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"Sidelink deployment {secrets.token_hex(4)}")
        signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # certificates and CRLs
        self._certificate = self._sign(self._name, self._key, [x509.BasicConstraints(True, 0), signs], [])

    def certify(self, folder: Path, role: str, hosts: list[str], may_call: bool) -> None:
        """Only a holder that `may_call` can open a mutual TLS connection; the others can only accept one."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = [x509.IPAddress(ip) if (ip := ip_address(host)) else x509.DNSName(host) for host in hosts]
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, *([ExtendedKeyUsageOID.CLIENT_AUTH] if may_call else [])]
        extensions = [x509.SubjectAlternativeName(names), x509.ExtendedKeyUsage(uses)]
        certificate = self._sign(_name(f"Sidelink {role}"), key, [x509.BasicConstraints(False, None)], extensions)
        (folder / tls.AUTHORITY).write_bytes(self._certificate)
        (folder / tls.CERTIFICATE).write_bytes(certificate)
        _write_secret(folder / tls.KEY, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))

    def _sign(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        critical: list[x509.ExtensionType],
        others: list[x509.ExtensionType],
    ) -> bytes:
        now, public = datetime.now(UTC), key.public_key()
        builder = (
            x509.CertificateBuilder(self._name, subject, public, x509.random_serial_number())
            .not_valid_before(now - _CLOCK_SKEW)
            .not_valid_after(now + _LIFETIME)
        )
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (*critical, *others, issuer, x509.SubjectKeyIdentifier.from_public_key(public)):
            builder = builder.add_extension(extension, extension in critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


def write_node_keys(folder: Path, public_key_file: Path) -> None:
    """The key by which the SuperLink knows a SuperNode, and the secret that the device's own processes share."""
    key = ec.generate_private_key(ec.SECP256R1())
    _write_secret(folder / NODE_KEY, key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
    _write_secret(folder / SECRET, secrets.token_bytes(_SECRET_BYTES))
    public_key_file.write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _write_secret(path: Path, data: bytes) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
