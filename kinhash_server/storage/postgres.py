"""Connects to PostgreSQL, and keeps a second coordinator out of the same database."""

import logging
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection, Engine, NullPool, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from kinhash_protocol.errors import RefusedError, SetupError, UnavailableError

log = logging.getLogger(__name__)

_LOCK = int.from_bytes(b"kinhash")
_CHECK_SECONDS = 1.0
# Without these, a server that vanishes holds up its client for a quarter of an hour.
_PATIENCE = {"connect_timeout": "5", "keepalives_idle": "5", "tcp_user_timeout": "10000"}
_SESSION = (
    "SET lock_timeout = '1s'",  # a coordinator that was just killed may still be letting go
    # The server frees the lock of a coordinator whose machine has vanished.
    "SET tcp_keepalives_idle = 5",
    "SET tcp_keepalives_interval = 2",
    "SET tcp_keepalives_count = 3",
)


def engine_for(given: str) -> Engine:
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        url = None
    if not url or url.get_backend_name() not in ("postgresql", "postgres") or "@" in (url.host or ""):
        raise SetupError(
            "The database URL must look like postgresql://user:password@host/name. "
            "Write an @ in the password as %40."
        )
    url = url.set(drivername="postgresql+psycopg", query={**_PATIENCE, **url.query})
    try:
        return create_engine(url, pool_pre_ping=True, hide_parameters=True)
    except ImportError:
        raise SetupError("PostgreSQL needs a driver. Install Kinhash with its `postgres` extra.") from None


@contextmanager
def alone(engine: Engine) -> Iterator[None]:
    """Hold the database's advisory lock. The engine gives out no connection without it."""
    lock, stop = _Lock(engine), threading.Event()

    def keep() -> None:
        # A restart of the server drops the lock, and an idle coordinator would not notice.
        while not stop.wait(_CHECK_SECONDS):
            with suppress(DBAPIError):
                lock.hold()

    keeper = threading.Thread(target=keep, name="kinhash database lock", daemon=True)
    try:
        lock.hold()
        event.listen(engine, "engine_connect", lambda _: lock.hold())
        keeper.start()
        yield
    finally:
        stop.set()
        if keeper.is_alive():
            keeper.join()
        lock.release()


class _Lock:
    def __init__(self, engine: Engine) -> None:
        self._name = f"kinhash {secrets.token_hex(8)}"
        url = engine.url.update_query_dict({"application_name": self._name})
        self._engine = create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT")
        self._session: Connection | None = None
        self._held_before = self._displaced = False
        self._turn = threading.Lock()

    def hold(self) -> None:
        with self._turn:
            if self._session:
                with suppress(DBAPIError):
                    self._session.exec_driver_sql("SELECT 1")
                    return
                self.release()
            if not self._displaced and self._take():
                self._held_before = True
                return
            if not self._held_before:
                raise RefusedError(
                    "Another coordinator is using this database. Stop it, or run the command in its home."
                )
            # What this coordinator has in memory is out of date now, so it must never write again.
            problem = "Another coordinator has taken over the database. Stop that one, and restart this one."
            if not self._displaced:
                log.error(problem)
            self._displaced = True
            raise DBAPIError(None, None, UnavailableError(problem))  # to callers, it is as if it were down

    def release(self) -> None:
        if self._session:
            self._session.close()
        self._session = None

    def _take(self) -> bool:
        session = self._engine.connect()
        try:
            for setting in _SESSION:
                session.exec_driver_sql(setting)
            # After a cut link, the server may still be keeping our own last session alive.
            ours = "FROM pg_stat_activity WHERE application_name = :name AND pid <> pg_backend_pid()"
            session.execute(text(f"SELECT pg_terminate_backend(pid) {ours}"), {"name": self._name})
            session.execute(text("SELECT pg_advisory_lock(:key)"), {"key": _LOCK})
        except DBAPIError as error:
            session.close()
            if getattr(error.orig, "sqlstate", None) == "55P03":  # lock_not_available
                return False
            raise
        self._session = session
        return True
