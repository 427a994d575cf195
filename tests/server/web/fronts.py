"""The ways in which a hospital reaches an application from another machine."""

import ssl
from contextlib import contextmanager

from kinhash_server.web.host import WebOptions
from tests.operations.servers import DEPLOY, Authority, _program, free_port

FRONTS = ("tls", "nginx")


@contextmanager
def front(kind, folder):
    """Gives the options with which to serve the application, and what a `Visitor` needs as `verify`."""
    authority = Authority(folder / "authority")
    files, trust = authority.issue(), ssl.create_default_context(cadata=authority.pem)
    if kind == "tls":
        yield WebOptions("127.0.0.1:0", files), trust
        return
    port, upstream = free_port(), f"127.0.0.1:{free_port()}"
    shipped = (DEPLOY / "nginx" / "web.conf").read_text()
    for old, new in (
        ("listen 443", f"listen 127.0.0.1:{port}"),
        ("127.0.0.1:7444", upstream),
        ("/etc/kinhash", str(files[0].parent)),
    ):
        assert old in shipped
        shipped = shipped.replace(old, new)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{each}_temp_path {folder}/{each};" for each in kinds)
    (settings := folder / "nginx.conf").write_text(
        f"daemon off; pid {folder}/nginx.pid; error_log stderr; events {{}} http {{ {scratch}\n{shipped}}}"
    )
    with _program("nginx", ["-e", "stderr", "-c", settings], port, folder / "nginx.log"):
        yield WebOptions(upstream, None, f"https://127.0.0.1:{port}"), trust
