"""Lock an output folder for one run. The lock ends with its process, even by a kill."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from speechbrain_protos.distributed import gather, on_main, rank, world_size
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import check_writable, writing

logger = logging.getLogger(__name__)


class FolderLock:
    """An operating-system lock. A marker file would outlive a killed job and block its restart."""

    def __init__(self, path: Path):
        self._folder = path.parent
        self._lock = FileLock(path, fallback_to_soft=False)

    def acquire(self) -> bool:
        """False if another process holds it. A file system that has no locks never refuses."""
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            return False
        except (OSError, NotImplementedError):
            logger.warning(
                "%s is on a file system without locks. Don't start two runs in it at once.",
                self._folder,
            )
        return True

    def release(self) -> None:
        self._lock.release()


class _Log(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Ignore a failed write. The next checkpoint will report a full disk."""


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Lock the folder and log to it."""
    lock = FolderLock(folder / ".lock")

    def acquire() -> None:
        check_writable(folder, "output_folder")
        if not lock.acquire():
            raise InputError(
                f"Another run is using {folder}. Wait for it, or choose another output_folder."
            )

    on_main(acquire)
    log = _Log(folder / "log.txt", encoding="utf-8", errors="replace", delay=True)
    log.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    if rank() == 0:
        logging.getLogger("speechbrain_protos").addHandler(log)
    try:
        with writing(folder):
            _check_all_ranks_see(folder)
            yield
    finally:
        logging.getLogger("speechbrain_protos").removeHandler(log)
        with suppress(OSError):
            log.close()
        lock.release()


def _check_all_ranks_see(folder: Path) -> None:
    """Only the first rank writes checkpoints, and every rank must load the same ones."""
    if world_size() == 1:
        return
    marker = folder / on_main(lambda: f".{uuid.uuid4().hex}")
    on_main(marker.touch)
    seen = gather(marker.exists())
    on_main(marker.unlink)
    if not all(seen):
        raise InputError(
            f"Rank {seen.index(False)} does not see the first rank's {folder}. Choose an "
            "output_folder on a disk that all the nodes share."
        )
