"""Keeping enough room on SQLite's disk for the verdicts of all work that has been acknowledged."""

import shutil
from pathlib import Path

from sqlalchemy import Connection, func, select

from kerneljudge_api.db.schema import UNFINISHED_STATUSES, evaluations
from kerneljudge_api.exceptions import DiskFull

_BYTES_PER_JOB = 8 << 10  # Its rows and a typical result, twice over.
_BYTES_FOR_LOG = 32 << 20
_PLENTY_BYTES = 1 << 30
_UNFINISHED = select(func.count()).where(evaluations.c.status.in_(UNFINISHED_STATUSES))


class DiskSpace:
    """The room for new work beside an SQLite file. With no file, as on PostgreSQL, it refuses nothing."""

    def __init__(self, file: Path | None, reserve_mb: int) -> None:
        self.folder = file and file.parent
        self._reserve_bytes = reserve_mb << 20
        self._unfinished_jobs: int | None = None
        self._reusable_bytes = 0

    def check(self, size_bytes: int = 0, jobs: int = 0) -> None:
        """Raises `DiskFull` unless there is room for that many more bytes and jobs."""
        if self.folder and self._spare_bytes(self.folder) < size_bytes + jobs * _BYTES_PER_JOB:
            raise DiskFull

    def add_jobs(self, count: int) -> None:
        """Sets room aside for new jobs, until the next `refresh` that counts."""
        self._unfinished_jobs = (self._unfinished_jobs or 0) + count

    def refresh(self, db: Connection) -> None:
        """Counts the unfinished jobs and the file's free pages, unless there is plenty of room anyway."""
        if self.folder and (self._unfinished_jobs is None or self._spare_bytes(self.folder) < _PLENTY_BYTES):
            self._unfinished_jobs = db.scalar(_UNFINISHED)
        if self.folder:
            free_pages, page_bytes = (
                db.exec_driver_sql(f"PRAGMA {name}").scalar_one() for name in ("freelist_count", "page_size")
            )
            self._reusable_bytes = free_pages * page_bytes

    def _spare_bytes(self, folder: Path) -> int:
        free = shutil.disk_usage(folder).free
        if free < min(self._reserve_bytes, _BYTES_FOR_LOG):  # The log cannot use the file's free pages.
            return -1
        promised = self._reserve_bytes + (self._unfinished_jobs or 0) * _BYTES_PER_JOB
        return free + self._reusable_bytes - promised
