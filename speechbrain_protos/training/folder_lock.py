"""A folder lock that is released when its process ends, even by a kill."""

import logging
from pathlib import Path

from filelock import FileLock, Timeout

logger = logging.getLogger(__name__)


class FolderLock:
    """An operating-system lock. A marker file would outlive a killed job and block its restart."""

    def __init__(self, path: Path):
        self._folder, self._lock = path.parent, FileLock(path, fallback_to_soft=False)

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
