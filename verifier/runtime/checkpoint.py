"""A file from which long jobs go on after the process has ended.

It is an SQLite database, so a kill at any moment leaves its last commit. All that it holds is arrays, each
set with a checksum; nothing in it is ever run.
"""

import hashlib
import io
import json
import logging
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from verifier.runtime.digests import code_digest
from verifier.runtime.errors import BadInputError

VERSION = 1
_APPLICATION = int.from_bytes(b"vrfy")
_STATE = -1
"""The number of the record that holds a job's state. The others are numbered from 0."""
_JOURNAL_STARTS = b"", bytes(8), bytes.fromhex("d9d505f920a163d7")
"""How SQLite's rollback journal begins: before its first write, while it is not in force, and when it is."""
_ADVICE = "name another file, or delete this one to start afresh"

Arrays = Mapping[str, np.ndarray]


def json_array(value: object) -> np.ndarray:
    """Packs what is not an array already, such as paths and numbers beyond 64 bits."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def json_value(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())


@contextmanager
def opened(path: Path, subjects: Mapping[str, str]) -> Iterator["Checkpoint"]:
    """Opens the file, or makes it. `subjects` gives a digest for each of "model", "spec" and the like."""
    with _reporting(path):
        _protect_neighbours(place := os.path.realpath(path))
        database = sqlite3.connect(place, timeout=0, check_same_thread=False)
    with closing(database):
        with _reporting(path):
            _claim(database, path, {"version of verifier": code_digest(), **subjects})
        yield Checkpoint(database, path)


def is_checkpoint(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        header = file.read(72)
        return header.startswith(b"SQLite") and int.from_bytes(header[68:]) == _APPLICATION
    return False


def _protect_neighbours(place: str) -> None:
    """Refuses a file beside the checkpoint that SQLite would take for its own, and delete."""
    for neighbour, starts in ((f"{place}-journal", _JOURNAL_STARTS), (f"{place}-wal", ())):
        if os.path.isfile(neighbour):
            with open(neighbour, "rb") as file:
                if file.read(8) not in starts:
                    problem = (
                        "this file is no part of a checkpoint, and would be lost; name another checkpoint"
                    )
                    raise BadInputError(problem, Path(neighbour))


def _claim(database: sqlite3.Connection, path: Path, subjects: Mapping[str, str]) -> None:
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    database.execute("BEGIN EXCLUSIVE")
    [(application,)] = database.execute("PRAGMA application_id")
    if application != _APPLICATION:
        if path.stat().st_size:
            raise BadInputError("this file is not a checkpoint, and was left as it is", path)
        database.execute(f"PRAGMA application_id = {_APPLICATION}")
        database.execute(f"PRAGMA user_version = {VERSION}")
        database.execute("CREATE TABLE subjects (name TEXT PRIMARY KEY, digest TEXT)")
        database.execute(
            "CREATE TABLE records (job TEXT, number INT, arrays BLOB, checksum, PRIMARY KEY (job, number))"
        )
    stored = dict(database.execute("SELECT name, digest FROM subjects"))
    for name, digest in subjects.items():
        if stored.get(name, digest) != digest:
            raise BadInputError(f"this checkpoint is from another {name}; {_ADVICE}", path)
    database.executemany("INSERT OR IGNORE INTO subjects VALUES (?, ?)", subjects.items())
    database.commit()


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, UnicodeError, OSError) as error:
        problem = {
            "SQLITE_NOTADB": "this file is not a checkpoint, and was left as it is",
            "SQLITE_BUSY": "another run is using this checkpoint",
            "SQLITE_CORRUPT": f"this checkpoint is damaged; {_ADVICE}",
        }.get(getattr(error, "sqlite_errorname", ""), f"cannot keep a checkpoint here: {error}")
        raise BadInputError(problem, path) from error


def _checksum(job: str, number: int, content: bytes | memoryview) -> bytes:
    total = hashlib.sha256(f"{job} {number} ".encode())
    total.update(content)
    return total.digest()


class Checkpoint:
    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self._database, self.path = database, path
        self._lock = threading.Lock()
        self._owners: dict[str, object] = {}
        self._has_resumed = False

    def journal(self, job: str) -> "Journal":
        """Opens the journal of a job, named by a digest. An earlier journal of it writes no more."""
        with self._lock:
            is_from_earlier_run = job not in self._owners
            owner = self._owners[job] = object()
        journal = Journal(self, job, owner)
        if journal.state is not None and is_from_earlier_run and not self._has_resumed:
            self._has_resumed = True
            logging.getLogger("verifier").warning("Resuming from %s.", self.path)
        return journal

    def read(self, job: str, number: int) -> Arrays | None:
        with self._lock, _reporting(self.path):
            query = "SELECT arrays, checksum FROM records WHERE job = ? AND number = ?"
            row = self._database.execute(query, (job, number)).fetchone()
        if row is None and number == _STATE:
            return None
        if row is None or not isinstance(row[0], bytes) or row[1] != _checksum(job, number, row[0]):
            raise BadInputError(f"this checkpoint is damaged; {_ADVICE}", self.path)
        with np.load(io.BytesIO(row[0]), allow_pickle=False) as archive:
            return dict(archive)

    def write(self, job: str, number: int, arrays: Mapping[str, Any], owner: object) -> None:
        np.savez(packed := io.BytesIO(), **arrays)
        record = job, number, packed.getbuffer(), _checksum(job, number, packed.getbuffer())
        with self._lock, _reporting(self.path):
            if self._owners[job] is owner:
                self._database.execute("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)", record)
                if number == _STATE:
                    self._database.commit()


class Journal:
    """One job's part of a checkpoint: records that are only added to, and a state with what is left."""

    def __init__(self, checkpoint: Checkpoint, job: str, owner: object) -> None:
        self._checkpoint, self._job, self._owner = checkpoint, job, owner
        self.state = checkpoint.read(job, _STATE)
        """As last committed before the journal was opened, or None for a new job."""
        self._count = 0 if self.state is None else int(self.state["_records"])

    def records(self) -> Iterator[Arrays]:
        """Yields the records that `state` counts, and any added since, in the order of their adding."""
        for number in range(self._count):
            yield self._checkpoint.read(self._job, number) or {}

    def add(self, record: Arrays) -> None:
        """Adds a record. After a kill it only counts if a commit followed. It must be under 1 GB."""
        self._checkpoint.write(self._job, self._count, record, self._owner)
        self._count += 1

    def commit(self, state: Arrays) -> None:
        self._checkpoint.write(self._job, _STATE, {**state, "_records": np.array(self._count)}, self._owner)
