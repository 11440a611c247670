"""The checkpoint file: an SQLite database of records, each a set of named NumPy arrays.

SQLite gives atomic writes and a lock. A record is an ``.npz`` archive without pickles, split into
chunks that each have a checksum. `records` defines the kinds of record, and their arrays.
"""

import io
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

APPLICATION_ID = int.from_bytes(b"mhck")
FORMAT_VERSION = 2
CHUNK_BYTES = 2**26  # far below SQLite's limit of 1e9 for one value
LOCK_TIMEOUT = 0.5  # seconds; enough for one of two simultaneous runs to give way
SCHEMA = (
    "CREATE TABLE chunks (id INTEGER PRIMARY KEY, kind TEXT, offset INT, crc32 INT, content BLOB)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
RESTART = "Choose another path, or delete the file to start again."

Record = dict[str, Any]


class Checkpoint:
    """Holds the file's lock until it is closed, or the process ends."""

    def __init__(self, path: Path, label: Path | None = None) -> None:
        self.path, real_path = label or path, os.path.realpath(path)
        try:
            open(real_path, "x").close()  # of two runs, only one can create it
            is_new = True
        except FileExistsError:
            is_new = False
            if not os.path.getsize(real_path):
                raise self.reject("the file is empty, or another run is creating it") from None
        except OSError as error:
            raise ValueError(
                f"Cannot create checkpoint={str(path)!r}: {error.strerror}. Name a file in a "
                "directory that exists and that you can write to."
            ) from None
        with self._translate_errors():
            self.connection = sqlite3.connect(real_path, LOCK_TIMEOUT, isolation_level=None)
        try:
            self._lock(is_new)
        except BaseException:
            self.close()
            if is_new:
                os.remove(real_path)
            raise

    def _lock(self, is_new: bool) -> None:
        # SQLite discards a leftover journal of an empty file, and replays that of any other.
        with self._transaction() as execute:
            execute("PRAGMA locking_mode = EXCLUSIVE")  # so the lock outlasts this transaction
            for statement in SCHEMA if is_new else ():
                execute(statement)
            self.version = execute("PRAGMA user_version").fetchone()[0]
            if execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
                raise self.reject("it is not a checkpoint of mh.sample")
            if self.version > FORMAT_VERSION:
                cause = f"it has format {self.version}, and this release reads {FORMAT_VERSION}"
                raise self.reject(cause, "Upgrade pymc_mh_teach.")
            if execute("PRAGMA quick_check").fetchone() != ("ok",):
                raise self.reject("the file is damaged")
        self.connection.execute("PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        self.connection.close()

    def reject(self, cause: str, fix: str = RESTART) -> ValueError:
        return ValueError(
            f"Cannot resume from checkpoint={str(self.path)!r}: {cause}. The file was not "
            f"modified. {fix}"
        )

    def select_verified(self, query: str, *parameters: str) -> Iterator[tuple[Any, bytes]]:
        """Run a query for a key, a checksum and a content. Yields each key with its content."""
        with self._translate_errors():
            for key, checksum, content in self.connection.execute(query, parameters):
                if not isinstance(content, bytes) or zlib.crc32(content) != checksum:
                    raise self.reject("the file is damaged")
                yield key, content

    def read(self, kind: str) -> list[Record]:
        archives: list[io.BytesIO] = []
        query = "SELECT offset, crc32, content FROM chunks WHERE kind = ? ORDER BY id"
        for offset, content in self.select_verified(query, kind):
            archives += [io.BytesIO()] * (offset == 0)
            if not archives or archives[-1].tell() != offset:
                raise self.reject("the file is damaged")
            archives[-1].write(content)
        return [dict(np.load(io.BytesIO(archive.getvalue()))) for archive in archives]

    def write(
        self,
        records: Iterable[tuple[str, Record]],
        replace: Iterable[str] = (),
        archive: bool = False,
    ) -> None:
        """In one transaction: delete the kinds in ``replace``, and add records of any kinds.

        With ``archive``, the pending evaluations become permanent first.
        """
        with self._transaction() as execute:
            if self.version < FORMAT_VERSION:  # the records are its migration
                for statement in ("DROP TABLE records", *SCHEMA):
                    execute(statement)
            if archive:
                execute("UPDATE chunks SET kind = 'evaluations' WHERE kind = 'pending'")
            for kind in replace:
                execute("DELETE FROM chunks WHERE kind = ?", [kind])
            for kind, record in records:
                np.savez(buffer := io.BytesIO(), **record)
                content = buffer.getvalue()
                for offset in range(0, len(content), CHUNK_BYTES):
                    chunk = content[offset : offset + CHUNK_BYTES]
                    row = kind, offset, zlib.crc32(chunk), chunk
                    execute("INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?)", row)
        self.version = FORMAT_VERSION

    @contextmanager
    def _transaction(self) -> Iterator[Any]:
        with self._translate_errors(), self.connection:  # which commits, or rolls back
            self.connection.execute("BEGIN EXCLUSIVE")
            yield self.connection.execute

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeError) as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                fix = "Wait for that to end, or choose another path."
                raise self.reject("it is in use by another run", fix) from None
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise self.reject(f"the file is damaged, or no checkpoint ({error})") from None
            raise OSError(
                f"Cannot access checkpoint={str(self.path)!r}: {error}. Check the free disk space, "
                "your quota and the permissions of the file and its directory. The saved work is "
                "intact, and the same call resumes from it."
            ) from error
