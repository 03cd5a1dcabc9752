"""The one store of a run's records, with the locks by which workers share the work.

It is a table in the run directory's SQLite file, or in PostgreSQL. A sweep's Optuna study is in the same database.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import sqlalchemy

from longpaint.analysis.records import Record
from longpaint.core.errors import LongpaintError, get_first_line
from longpaint.core.hashing import derive_seed
from longpaint.studies.run_directory import RunDirectory

OUT_OF_MEMORY = "out of memory"
SCHEMA_LOCK = "create"
"""Shared by all runs in a database."""
RECORDS = sqlalchemy.Table(
    "longpaint_records",
    sqlalchemy.MetaData(),
    sqlalchemy.Column("run", sqlalchemy.String, primary_key=True),
    sqlalchemy.Column("key", sqlalchemy.String, primary_key=True),
    sqlalchemy.Column("record", sqlalchemy.Text, nullable=False),
)


class AcquireLock(Protocol):
    def __call__(self, name: str, wait: bool = True) -> AbstractContextManager[bool]: ...


@dataclass
class ResultStore:
    url: str
    engine_options: dict[str, Any]
    run_name: str
    acquire_lock: AcquireLock
    """Yields whether this process holds the named lock. A killed process's locks are released."""

    def __post_init__(self) -> None:
        self._engine = sqlalchemy.create_engine(self.url, poolclass=sqlalchemy.NullPool, **self.engine_options)

    def load(self, key: str) -> Record | None:
        with self._engine.connect() as connection:
            text = connection.scalar(sqlalchemy.select(RECORDS.c.record).filter_by(run=self.run_name, key=key))
        return Record(**json.loads(text)) if text else None

    def save(self, key: str, record: Record) -> None:
        with self._engine.begin() as connection:
            connection.execute(RECORDS.delete().filter_by(run=self.run_name, key=key))
            connection.execute(RECORDS.insert().values(run=self.run_name, key=key, record=json.dumps(vars(record))))

    def delete_out_of_memory_records(self) -> None:
        """Delete them, so that a resumed run tries again: another process may have held the memory."""
        with self._engine.begin() as connection:
            candidates = (RECORDS.c.run == self.run_name) & RECORDS.c.record.contains(OUT_OF_MEMORY)
            rows = connection.execute(sqlalchemy.select(RECORDS.c.key, RECORDS.c.record).where(candidates)).all()
            keys = [key for key, text in rows if json.loads(text)["failure"] == OUT_OF_MEMORY]
            connection.execute(RECORDS.delete().filter_by(run=self.run_name).where(RECORDS.c.key.in_(keys)))

    def import_record(self, key: str, values: dict[str, Any]) -> None:
        """Migrate a record of format 1, which kept them in files and in Optuna's trials."""
        if values["failure"] != OUT_OF_MEMORY and not self.load(key):
            self.save(key, Record(**values))


@contextmanager
def open_store(directory: RunDirectory, url: str | None = None) -> Iterator[ResultStore]:
    """In PostgreSQL a run is named by its settings and inputs, so only identical runs share records."""
    with ExitStack() as stack:
        if url:
            url, name = f"postgresql+psycopg://{url.partition('://')[2]}", f"sweep-{directory.identity}"
            connection = stack.enter_context(_connect_postgres(url))
            store = ResultStore(url, {"pool_pre_ping": True}, name, partial(_acquire_advisory_lock, connection, name))
        else:
            connect = partial(sqlite3.connect, directory.path.resolve() / "study.db", timeout=600)
            store = ResultStore("sqlite://", {"creator": lambda: connect()}, "sweep", directory.acquire_lock)
        with store.acquire_lock(SCHEMA_LOCK):
            RECORDS.create(store._engine, checkfirst=True)
            for path in directory.path.glob("variants/*.json"):
                store.import_record(path.stem, json.loads(path.read_bytes()))
        yield store


def _connect_postgres(url: str) -> sqlalchemy.Connection:
    try:
        engine = sqlalchemy.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sqlalchemy.NullPool)
        connection = engine.connect()
    except ImportError:
        raise LongpaintError("storage: PostgreSQL needs its driver; pip install 'psycopg[binary]'") from None
    except (sqlalchemy.exc.SQLAlchemyError, ValueError) as error:
        raise LongpaintError(f"storage: cannot connect: {get_first_line(error)}") from None
    # The server then releases the locks of an unreachable machine within two minutes.
    for setting in ("idle = 60", "interval = 10", "count = 6"):
        connection.execute(sqlalchemy.text(f"SET tcp_keepalives_{setting}"))
    return connection


@contextmanager
def _acquire_advisory_lock(
    connection: sqlalchemy.Connection, run_name: str, name: str, wait: bool = True
) -> Iterator[bool]:
    key, functions = derive_seed("" if name == SCHEMA_LOCK else run_name, name), sqlalchemy.func
    lock = functions.pg_advisory_lock if wait else functions.pg_try_advisory_lock
    is_locked = bool(connection.scalar(sqlalchemy.select(lock(key)))) or wait
    try:
        yield is_locked
    finally:
        if is_locked:
            connection.scalar(sqlalchemy.select(functions.pg_advisory_unlock(key)))
