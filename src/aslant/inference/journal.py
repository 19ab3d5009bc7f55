"""Finished jobs' results, kept on disk so that a killed prediction goes on where it stopped."""

import hashlib
import sqlite3
from pathlib import Path
from typing import Self

import numpy as np

from aslant.errors import AslantError
from aslant.inference.blocks import Job
from aslant.inference.seams import Found


class Journal:
    """Results by job, for the model that `model` identifies. With no path it is in memory."""

    def __init__(self, path: Path | None = None, model: str = "") -> None:
        self.path, self._model = path, model

    def __enter__(self) -> Self:
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._table = sqlite3.connect(self.path or ":memory:", timeout=0, isolation_level=None)
            # The lock keeps a second run off the same output; the log makes each row atomic.
            self._table.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
                "PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS results (job BLOB PRIMARY KEY, found BLOB);"
            )
        except sqlite3.Error as error:
            if hasattr(self, "_table"):
                self._table.close()  # or it would keep its lock
            raise AslantError(
                f"Cannot keep progress in {self.path}: {error}. If no other run is writing the "
                "same output, check that the folder can be written to and has room, and delete "
                "that file."
            ) from None
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        """The file goes once the output is written, or if there is nothing in it to keep."""
        empty = self._table.execute("SELECT 1 FROM results").fetchone() is None
        self._table.close()
        if self.path and (failure is None or empty):
            self.path.unlink(missing_ok=True)

    def _key(self, job: Job) -> bytes:
        """Of everything that a result depends on, so that a stale one is never used."""
        raster = job.raster
        image = raster.fingerprint if self.path else id(raster)
        facts = self._model, image, raster.chosen, raster.stretch, *job[1:]
        return hashlib.sha256(repr(facts).encode()).digest()

    def _row(self, job: Job, column: str) -> tuple[bytes] | None:
        query = f"SELECT {column} FROM results WHERE job = ?"
        row: tuple[bytes] | None = self._table.execute(query, [self._key(job)]).fetchone()
        return row

    def holds(self, job: Job) -> bool:
        return self._row(job, "job") is not None

    def get(self, job: Job) -> Found:
        row = self._row(job, "found")
        assert row is not None
        return Found.from_table(np.frombuffer(row[0]).reshape(-1, 9))

    def put(self, job: Job, found: Found) -> None:
        row = self._key(job), found.to_table().tobytes()
        try:
            self._table.execute("INSERT OR REPLACE INTO results VALUES (?, ?)", row)
        except sqlite3.Error as error:
            raise OSError(f"Cannot write {self.path}: {error}.") from None
