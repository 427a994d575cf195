"""What stands between a node and its coordinator in a hospital: CAs, proxies and nginx, all on loopback."""

import base64
import os
import select
import shutil
import signal
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from cryptography import x509
from typer.testing import CliRunner

from kinhash.cli import app
from kinhash.hosting import coordinator
from kinhash_protocol.addresses import split_address
from kinhash_server import certificates
from tests.kit import Network, eventually

DEPLOY = Path(__file__).parents[2] / "deploy"


def command(*arguments):
    """The command line in this process, which saves starting Python. Errors are raised."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Authority:
    """A hospital's CA."""

    def __init__(self, folder):
        folder.mkdir()
        self._pair = certificates.new_authority()
        self.pem, self.file = self._pair[0], folder / "ca.pem"
        self.file.write_text(self.pem)
        self.name = x509.load_pem_x509_certificate(self.pem.encode()).subject.rfc4514_string()
        self.files = (folder / "chain.pem", folder / "key.pem")

    def issue(self, host="127.0.0.1"):
        for file, text in zip(
            self.files, certificates.new_server_certificate(*self._pair, host), strict=True
        ):
            file.write_text(text)
        return self.files


class NetworkAt(Network):
    """Its nodes dial `address` and trust `authority`, whatever the coordinator itself listens on."""

    def __init__(self, folder, address, authority=None, listen=None, tls_files=None):
        super().__init__(folder)
        self.stop("coordinator")
        home = self.operator.home
        home.database.unlink()
        trust = (
            ["--public-ca"] if authority == "public" else ["--ca-file", authority.file] if authority else []
        )
        command("coordinator", "init", "--home", home.path, "--address", address, *trust)
        self.options = coordinator.Options(None, listen, tls_files)
        self.start("coordinator")

    def start(self, name):
        if name != "coordinator" or not hasattr(self, "options"):
            return super().start(name)
        self._running[name] = stack = ExitStack()
        self.hub = stack.enter_context(coordinator.serving(self.operator.home, self.options))
        self.address = self.hub.address
        return None


def presented(address):
    """The certificate that a new connection gets."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    with socket.create_connection(split_address(address)) as plain, context.wrap_socket(plain) as secure:
        return ssl.DER_cert_to_PEM_cert(secure.getpeercert(binary_form=True))


@contextmanager
def _program(name, arguments, port, log):
    if not (path := shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")):
        pytest.skip(f"{name} is not installed")

    def listening():
        assert process.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with log.open("w") as out, subprocess.Popen([path, *arguments], stdout=out, stderr=out) as process:
        try:
            eventually(listening)
            yield process
        finally:
            process.terminate()


@contextmanager
def tinyproxy(folder, user, password, allowed_port):
    """Gives its address. Its configuration takes only letters, digits and ._- in a password."""
    port, settings = free_port(), folder / "tinyproxy.conf"
    settings.write_text(
        f"Port {port}\nListen 127.0.0.1\nBasicAuth {user} {password}\nConnectPort {allowed_port}\n"
        f'LogFile "{folder}/tinyproxy.log"\n'
    )
    with _program("tinyproxy", ["-d", "-c", settings], port, folder / "tinyproxy.out") as process:
        yield f"127.0.0.1:{port}"
        process.kill()  # it would wait for its tunnels


@contextmanager
def nginx(folder, port, upstream, tls_files, coordinator_ca, changes=()):
    """The configuration that ships in deploy/, with this test's names filled in."""
    (folder / "coordinator-ca.pem").write_text(coordinator_ca)
    shipped = (DEPLOY / "nginx" / "kinhash.conf").read_text()
    for old, new in (
        ("listen 443", f"listen 127.0.0.1:{port}"),
        ("hub.example.org", "localhost"),
        ("127.0.0.1:7443", upstream),
        ("/etc/kinhash/chain.pem", tls_files[0]),
        ("/etc/kinhash/key.pem", tls_files[1]),
        ("/etc/kinhash", folder),
        *changes,
    ):
        assert old in shipped
        shipped = shipped.replace(old, str(new))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; pid {folder}/nginx.pid; error_log stderr; worker_shutdown_timeout 50ms; events {{}}\n"
        # A limit that any stream passes, unless the shipped configuration lifts it.
        f"http {{ access_log off; client_max_body_size 1k; {scratch}\n{shipped}}}"
    )
    with _program(
        "nginx", ["-e", "stderr", "-c", folder / "nginx.conf"], port, folder / "nginx.log"
    ) as master:
        yield master


@contextmanager
def cutting(master, seconds):
    """A reload replaces nginx's worker, which then drops every stream that it carries."""
    stop = threading.Event()

    def cut():
        while not stop.wait(seconds):
            master.send_signal(signal.SIGHUP)

    thread = threading.Thread(target=cut)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def serving(handle):
    """A TCP server that calls `handle` with each connection. Gives its address."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                handle(self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def small_proxy(login, target):
    """A CONNECT proxy that takes any password that it is told to, and always connects to `target`."""

    def handle(client):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := client.recv(1)):
            head += byte
        wanted = [b"Proxy-Authorization:", b"Basic", base64.b64encode(login.encode())]
        if login and wanted not in map(bytes.split, head.splitlines()):
            client.sendall(b"HTTP/1.1 407 " + head.replace(b"\r\n", b" ") + b"\r\n\r\n")
            return
        with socket.create_connection(split_address(target)) as far:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {client: far, far: client}
            while content := (source := select.select(other, [], [])[0][0]).recv(65_536):
                other[source].sendall(content)

    return serving(handle)
