"""A database of its own for each test, on the server that KINHASH_TEST_POSTGRES names."""

import os
import secrets
from contextlib import contextmanager

import pytest
from sqlalchemy import make_url

from kinhash_server.storage.postgres import engine_for

SERVER = os.environ.get("KINHASH_TEST_POSTGRES")


def administer(statement):
    engine = engine_for(SERVER)
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(statement)
    engine.dispose()


@contextmanager
def new_database(kind="postgresql"):
    """Its URL, or None for SQLite."""
    if kind == "sqlite":
        yield None
        return
    if not SERVER:
        pytest.skip("KINHASH_TEST_POSTGRES names no server")
    name = f"kinhash_{secrets.token_hex(6)}"
    administer(f"CREATE DATABASE {name}")
    try:
        yield make_url(SERVER).set(database=name).render_as_string(hide_password=False)
    finally:
        administer(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def outage(url):
    """What a client sees of a restart: every session ends, and no new one starts for a while."""
    name = make_url(url).database
    administer(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    administer(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'")
    try:
        yield
    finally:
        administer(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
