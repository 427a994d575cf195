"""The coordinator's own CA, and the server certificate that it signs and renews."""

import ipaddress
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from kinhash_protocol import limits
from kinhash_protocol.errors import SetupError

_CA_LIFE = timedelta(days=30 * 365)  # every node pins it, so replacing it means inviting everyone again
_SERVER_LIFE = timedelta(days=90)
_RENEW_WITHIN = timedelta(days=30)
_BACKDATE = timedelta(days=2)  # for nodes whose clocks are wrong
_LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)  # what is never renewed must outlast a correction of the clock
_PEM = serialization.Encoding.PEM


def new_authority() -> tuple[str, str]:
    """A certificate and its key, as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())  # gRPC's TLS does not take Ed25519
    name = _name(f"Kinhash coordinator CA {secrets.token_hex(4)}")
    usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    certificate = (
        _draft(name, name, key, _CA_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
        .sign(key, hashes.SHA256())
    )
    return _pem([certificate], key)


def new_self_signed() -> tuple[str, str]:
    """A certificate that is its own CA, for two ends that share one key."""
    key, name = ec.generate_private_key(ec.SECP256R1()), _name("Kinhash")
    return _pem([_draft(name, name, key, _CA_LIFE).sign(key, hashes.SHA256())], key)


def new_server_certificate(ca_certificate: str, ca_key: str, host: str) -> tuple[str, str]:
    authority = x509.load_pem_x509_certificate(ca_certificate.encode())
    signer = serialization.load_pem_private_key(ca_key.encode(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    try:
        subject: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        subject = x509.DNSName(host)
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _draft(_name("Kinhash coordinator"), authority.subject, key, _SERVER_LIFE)
        .add_extension(x509.SubjectAlternativeName([subject]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
        .sign(signer, hashes.SHA256())
    )
    return _pem([certificate], key)


def chosen_authorities(file: Path | None, *, public: bool) -> str | None:
    """What --ca-file and --public-ca ask nodes to trust: PEM, "" for the public CAs, or None if neither."""
    if file and public:
        raise SetupError("Give --ca-file or --public-ca, not both.")
    return read_authorities(file) if file else "" if public else None


def read_authorities(file: Path) -> str:
    """The certificates in a PEM file, and nothing else in it: this text goes into every invite."""
    try:
        found = x509.load_pem_x509_certificates(file.read_bytes())
    except ValueError:
        raise SetupError(f"{file} holds no PEM certificate.") from None
    text = _text(found)
    if len(text) > limits.INVITE_BYTES - 1_024:
        raise SetupError(f"{file} is too large for an invite. Keep only the CA that signs the coordinator.")
    return text


def expiry(certificate: str) -> datetime:
    return x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc


def is_due(certificate: str) -> bool:
    """Also if it is not valid yet, as when it was signed while the clock was wrong."""
    parsed = x509.load_pem_x509_certificate(certificate.encode())
    return not parsed.not_valid_before_utc <= datetime.now(UTC) < parsed.not_valid_after_utc - _RENEW_WITHIN


def read_pair(chain_file: Path, key_file: Path) -> tuple[str, str]:
    """A chain and its key, as PEM that gRPC can serve. Halfway through a renewal they do not match."""
    try:
        chain = x509.load_pem_x509_certificates(chain_file.read_bytes())
        key = serialization.load_pem_private_key(key_file.read_bytes(), None)
    except OSError as error:
        raise SetupError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise SetupError(
            f"{chain_file} and {key_file} must be a PEM certificate and its PEM key, with no passphrase."
        ) from None
    if key.public_key() != chain[0].public_key():
        raise SetupError(f"{key_file} is not the key of the first certificate in {chain_file}.")
    if isinstance(key, rsa.RSAPrivateKey) or (
        isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1)
    ):
        return _pem(chain, key)
    raise SetupError(f"The key in {key_file} must be RSA or P-256. Ask for a certificate with such a key.")


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    start = _LONG_AGO if subject == issuer else now - _BACKDATE
    return x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), start, now + life
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _pem(
    chain: list[x509.Certificate], key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
) -> tuple[str, str]:
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return _text(chain), private.decode()


def _text(chain: list[x509.Certificate]) -> str:
    return "".join(certificate.public_bytes(_PEM).decode() for certificate in chain)
