"""The certificate that the gRPC port presents. It is replaced while serving, with no restart."""

import logging
import ssl
from pathlib import Path

import grpc

from coordinator import certificates
from kinhash_protocol.addresses import split_address
from kinhash_protocol.errors import StudyError

log = logging.getLogger(__name__)


class ServerCertificate:
    """Signed by the coordinator's own CA, or read from `files` (chain, key) that someone else renews."""

    def __init__(self, settings: dict[str, str], files: tuple[Path, Path] | None) -> None:
        self._settings, self._files = settings, files
        self.chain = self._key = self._served = ""
        self.renew()

    def renew(self) -> None:
        if self._files:
            try:
                # Halfway through a renewal the two files do not belong together; this catches that too.
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*self._files, password=b"")
                self._key, self.chain = self._files[1].read_text(), self._files[0].read_text()
            except OSError as error:
                problem = (
                    f"{self._files[0]} and {self._files[1]} are not a PEM certificate and its key: {error}"
                )
                if not self.chain:
                    raise StudyError(problem) from None
                log.warning("%s. The last certificate stays in use.", problem)
        elif not self.chain or certificates.is_due(self.chain):
            host, _ = split_address(self._settings["address"])
            authority = self._settings["ca_certificate"], self._settings["ca_key"]
            self.chain, self._key = certificates.new_server_certificate(*authority, host)

    def credentials(self) -> grpc.ServerCredentials:
        return grpc.dynamic_ssl_server_credentials(self._configuration(), self._if_changed)  # type: ignore[arg-type]

    def _if_changed(self) -> grpc.ServerCertificateConfiguration | None:
        return None if self._served == self.chain else self._configuration()

    def _configuration(self) -> grpc.ServerCertificateConfiguration:
        self._served = self.chain
        return grpc.ssl_server_certificate_configuration([(self._key.encode(), self.chain.encode())])
