"""The certificate that the gRPC port presents. It is replaced while serving, with no restart."""

import logging
import threading
import time
from pathlib import Path

import grpc

from kinhash_protocol.addresses import split_address
from kinhash_protocol.errors import SetupError
from kinhash_server import certificates

log = logging.getLogger(__name__)

_CHECK_SECONDS = 5.0  # checking an RSA key is slow, so strangers must not cause it with every handshake


class ServerCertificate:
    """Signed by the coordinator's own CA, or read from `files` (chain, key) that someone else renews."""

    def __init__(self, settings: dict[str, str], files: tuple[Path, Path] | None) -> None:
        if files and settings["trusted_ca"] == settings["ca_certificate"]:
            raise SetupError(
                "Nodes trust only the coordinator's own CA, so they would refuse --tls-cert. Leave it out, "
                "or first run `kinhash coordinator move` with --ca-file or --public-ca."
            )
        self._settings, self._files = settings, files
        self.chain = self._key = self._served = self._problem = ""
        self._checked_at = 0.0
        self._turn = threading.RLock()  # gRPC asks from its own threads
        self.renew()

    def renew(self) -> None:
        with self._turn:
            self._checked_at, before = time.monotonic(), self.chain
            if self._files:
                self._read(self._files)
            elif not self.chain or certificates.is_due(self.chain):
                host, _ = split_address(self._settings["address"])
                authority = self._settings["ca_certificate"], self._settings["ca_key"]
                self.chain, self._key = certificates.new_server_certificate(*authority, host)
            if before and self.chain != before:
                log.info("The certificate is renewed, until %s", certificates.expiry(self.chain).date())

    def credentials(self) -> grpc.ServerCredentials:
        return grpc.dynamic_ssl_server_credentials(self._configuration(), self._if_changed)  # type: ignore[arg-type]

    def _read(self, files: tuple[Path, Path]) -> None:
        try:
            self.chain, self._key = certificates.read_pair(*files)
            self._problem = ""
        except SetupError as error:
            if not self.chain:
                raise
            if self._problem != str(error):
                log.warning("%s The last certificate stays in use.", error)
            self._problem = str(error)

    def _if_changed(self) -> grpc.ServerCertificateConfiguration | None:
        """Called before each handshake, so even after a long sleep no node meets an expired certificate."""
        with self._turn:
            if time.monotonic() - self._checked_at > _CHECK_SECONDS:
                self.renew()
            return None if self._served == self.chain else self._configuration()

    def _configuration(self) -> grpc.ServerCertificateConfiguration:
        self._served = self.chain
        return grpc.ssl_server_certificate_configuration([(self._key.encode(), self.chain.encode())])
