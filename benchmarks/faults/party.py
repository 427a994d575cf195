"""A node or a coordinator as a process of its own, with its own disk and clock."""

import compileall
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import httpx

from benchmarks.browsing import answer_page, form_token, log_in
from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home
from kinhash_protocol.errors import UnavailableError

FAKETIME = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)  # Debian's libfaketime
CLINICIAN = "clinician"
_DISK = "size=200m"
_ROOT = Path(__file__).parents[2]


class Party:
    """With `own_disk`, the home is a small tmpfs, if this user may mount one.

    A `forgetful` node fetches a region anew for every query.
    """

    def __init__(
        self,
        folder: Path,
        name: str,
        *options: str,
        own_disk: bool = False,
        own_clock: bool = False,
        forgetful: bool = False,
    ) -> None:
        self.name, self._options = name, options
        self._module = "benchmarks.faults.forgetful" if forgetful else "kinhash"
        self._preload = str(FAKETIME) if own_clock and FAKETIME else ""
        self.home = Home(folder / name, "coordinator" if name == "coordinator" else "node")
        self.log, self._clock = folder / f"{name}.log", folder / f"{name}.clock"
        self.client = Client(self.home)
        self._process: subprocess.Popen[bytes] | None = None
        self._clock.write_text("+0")
        self._read_up_to = 0
        self._session: tuple[httpx.Client, str] | None = None  # a browser, and its forms' token
        self._browsing = threading.Lock()
        self.home.path.mkdir(mode=0o700)
        self.own_disk = own_disk and not _run(
            "mount", "-t", "tmpfs", "-o", _DISK, "tmpfs", str(self.home.path)
        )

    def call(self, command: str, **arguments: Any) -> Any:
        return self.client.call(command, **arguments)

    def answer_page(self, study: str, patient: str) -> str:
        """The page that a clinician gets for an id. One who has been logged out logs in at the next try."""
        with self._browsing:
            session, self._session = self._session, None
            try:
                if not session:
                    browser = log_in(self.call("page_link", by=CLINICIAN))
                    session = browser, form_token(browser)
                page = answer_page(*session, study, patient)
            except (httpx.HTTPError, IndexError) as error:  # the latter from a page with no form
                raise UnavailableError(f"The pages do not answer: {error!r}") from None
            if "Patients like this one" not in page:
                session[0].close()
                raise UnavailableError(f"Another page came: {page.partition('<main')[2][:1_000]}")
            self._session = session
            return page

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def megabytes(self) -> float:
        assert self._process
        pages = int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6

    def new_errors(self) -> list[str]:
        """The lines of its log, since the last look, that tell of an unexpected error."""
        content = self.log.read_bytes()
        lines, self._read_up_to = content[self._read_up_to :].decode().splitlines(), len(content)
        return [line for line in lines if "ERROR" in line or "Traceback" in line]

    def start(self) -> None:
        """The process stops when this one does, however that ends."""
        self.kill()
        _compile()
        command = ["-m", self._module, self.home.side, "serve", "--attached", "--home", str(self.home.path)]
        clock = {
            "LD_PRELOAD": self._preload,
            "FAKETIME_TIMESTAMP_FILE": str(self._clock),
            "FAKETIME_CACHE_DURATION": "0",  # it reads the file once a second
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",  # or timed waits end at once, and threads spin
        }
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, *command, *self._options],
                cwd=_ROOT,
                env=os.environ | clock,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                process_group=0,  # Ctrl-C is for the benchmark, which still needs this process
            )

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = self._session = None
            self.home.control.unlink(missing_ok=True)  # its port may soon be another program's

    def close(self) -> None:
        self.kill()
        self.client.close()
        if self.own_disk:
            _run("umount", "--lazy", str(self.home.path))

    @contextmanager
    def frozen(self) -> Iterator[None]:
        assert self._process
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    @contextmanager
    def disk_full(self, spare: int) -> Iterator[None]:
        """With `spare` bytes left. Where no tmpfs can be mounted, no file may grow past that size."""
        assert self._process
        pid, ballast, unlimited = self._process.pid, self.home.path / "ballast", resource.RLIM_INFINITY
        if self.own_disk:
            with ballast.open("wb") as file:
                disk = os.statvfs(ballast)
                os.posix_fallocate(file.fileno(), 0, disk.f_bavail * disk.f_frsize // 2)
                for size in (2**power for power in range(26, 11, -1)):  # the process is writing too
                    while os.statvfs(ballast).f_bavail * disk.f_frsize >= spare + size:
                        try:
                            os.posix_fallocate(file.fileno(), ballast.stat().st_size, size)
                        except OSError:
                            break
        else:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (spare, unlimited))
        yield
        ballast.unlink(missing_ok=True)
        if self.alive and self._process.pid == pid:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))

    @contextmanager
    def clock_off(self, seconds: int) -> Iterator[None]:
        with self.frozen():  # so that the next instruction sees the new time
            self._set_clock(seconds)
            time.sleep(1.1)
        yield
        self._set_clock(0)

    def _set_clock(self, seconds: int) -> None:
        draft = self._clock.with_suffix(".draft")
        draft.write_text(f"{seconds:+}")
        draft.replace(self._clock)


@cache
def _compile() -> None:
    """As pip does at an install. Where Python may not write bytecode, each start would compile it anew."""
    for package in ("coordinator", "kinhash", "kinhash_server", "platform_node", "proto"):
        compileall.compile_dir(_ROOT / package, quiet=2)


def _run(*command: str) -> int:
    return subprocess.run(command, capture_output=True).returncode
