"""Transactions on a lake. Readers never wait; writers take one lock in PostgreSQL."""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
import psycopg
import pyarrow as pa

from tidegate.errors import Outage, SettingError, TidegateError
from tidegate.store.backend import StoreSettings, connect, more_memory
from tidegate.store.lake import staging
from tidegate.store.lake.address import FAILED_SQL, Address
from tidegate.store.lake.attach import attach, claim_data_path, normal_data_path, sign_in
from tidegate.store.lake.catalog import Catalog
from tidegate.store.reserved import RESERVED_TEXT
from tidegate.store.schema import NoStoreYet
from tidegate.store.sql import Db, text

_AWAY = (
    duckdb.IOException,
    duckdb.ConnectionException,
    duckdb.FatalException,
    duckdb.TransactionException,
)
# The catalog's failures come under many of DuckDB's classes, and are known by their texts.
_CATALOG_FAILURES = ("DuckLake:", "from DuckLake", "Postgres", "from an unsuccessful query result")
_UNREADABLE = ("syntax error", "ERROR:  column", "unterminated quoted", "Referenced column")


class LakeBackend:
    """After an Outage from `writing`, the commit may or may not have been saved: read again."""

    def __init__(self, settings: StoreSettings) -> None:
        self._address = Address.parse(settings.location)
        self.name = self._address.name
        self.reserved_text: str | None = RESERVED_TEXT
        self.catalog = Catalog(self._address, settings.wait_seconds)
        self.data_path = normal_data_path(settings.data_path) if settings.data_path else None
        self._settings = settings
        self._memory_mib = settings.memory_mib
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._kept: dict[object, Any] = {}

    @contextmanager
    def reading(self) -> Iterator[Db]:
        with self.session() as db, db.transaction():
            yield db

    @contextmanager
    def writing(self) -> Iterator[Db]:
        with self.turn() as db, db.transaction():
            yield db
            self.catalog.ping()

    @contextmanager
    def turn(self) -> Iterator[Db]:
        """The lake, outside any transaction, while no other writer runs."""
        with self.session() as db, self.catalog.locked():
            yield db

    @contextmanager
    def session(self) -> Iterator[Db]:
        """The lake, outside any transaction."""
        with self._translated():
            yield Db(self._open(), self._kept)

    def stage(self, table: str, rows: pa.Table) -> Callable[[Db], None]:
        if not staging.is_worth_staging(rows):
            return lambda db: db.append(table, rows)
        with self.session() as db:
            return staging.stage(db, str(self.data_path), table, rows)

    def stamp(self) -> object:
        with self.session():
            return self.catalog.snapshot()

    def rest(self) -> None:
        """Nobody waits for a lake between transactions."""

    def close(self) -> None:
        if self._connection:
            with suppress(duckdb.Error):
                self._connection.close()
        self._connection = None
        self._kept = {}
        self.catalog.close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except duckdb.OutOfMemoryException:
            self.close()
            self._memory_mib = more_memory(self.name, self._memory_mib)
            raise Outage("store", f"raising DuckDB's limit to {self._memory_mib} MiB") from None
        except psycopg.errors.LockNotAvailable:
            raise Outage("store", f"another Tidegate command holds {self.name}") from None
        except (psycopg.Error, duckdb.Error, OSError) as error:
            # A session that ends in mid-statement can cause any error at all.
            if not _is_outage(error):
                if self._answers():
                    raise
                self.close()
                raise Outage("store", f"the session with {self.name} has ended") from None
            is_unreadable = any(each in str(error) for each in _UNREADABLE) and self._answers()
            self.close()
            if "permission denied for" in str(error):
                raise SettingError(
                    f"--store: {self.name}: PostgreSQL denies this user permission; a writer needs "
                    "to own the catalog's tables in schema public, and a reader to select from them"
                ) from None
            if is_unreadable:
                raise TidegateError(
                    f"{self.name}: DuckLake can't put one of the texts in its catalog's SQL; "
                    "nothing was saved. It takes no text with a word such as {DATA_PATH} in it"
                ) from None
            raise Outage("store", self._address.reason(error)) from None

    def _answers(self) -> bool:
        try:
            self.catalog.ping()
        except (psycopg.Error, Outage):
            return False
        return True

    def _open(self) -> duckdb.DuckDBPyConnection:
        if self._connection is None:
            connection = connect(self._memory_mib)
            # DuckDB would spill into the current folder, which a container may not write.
            spill = Path(tempfile.gettempdir(), f"tidegate-{uuid.uuid4().hex}")
            connection.execute(f"SET temp_directory = {text(str(spill))}")
            try:
                self._attach(connection)
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def _attach(self, connection: duckdb.DuckDBPyConnection) -> None:
        known = self.catalog.data_path()
        self.data_path = path = self._agreed_path(known)
        sign_in(connection, self._address.password, path)
        conninfo = self._address.conninfo(self.catalog.application, lock_timeout="30s")
        if known:
            attach(connection, conninfo, path, read_only=self._settings.read_only)
            return
        with self.catalog.locked():
            if not (known := self.catalog.data_path()):
                claim_data_path(connection, path)
            attach(connection, conninfo, self._agreed_path(known), read_only=False)

    def _agreed_path(self, known: str | None) -> str:
        if known and self.data_path not in (None, known):
            raise SettingError(
                f"--data-path: {self.name} keeps its files in {known}; name that, or take it out"
            )
        if not known and not self._settings.create:
            raise NoStoreYet(self.name)
        if path := known or self.data_path:
            return path
        raise SettingError("--data-path: a new lake needs a folder or an S3 prefix for its files")


def _is_outage(error: Exception) -> bool:
    if isinstance(error, (psycopg.Error, OSError, *_AWAY)) or FAILED_SQL.search(str(error)):
        return True
    return any(each in str(error) for each in _CATALOG_FAILURES)
