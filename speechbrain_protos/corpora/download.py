"""Download a public corpus atomically, so that its folder is never incomplete."""

import logging
import shutil
import tarfile
import zipfile
from pathlib import Path

from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.files import atomic_folder

logger = logging.getLogger(__name__)


def download_corpus(url: str, folder: Path, sha256: str | None = None) -> None:
    """Download and unpack an archive as `folder`, unless that holds something already.

    A tar archive needs its `sha256`, since Python before 3.11.4 can't filter its members.
    """
    # The readers are also imported where only an exported model's libraries are.
    import pooch
    from filelock import FileLock

    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{folder.name}.lock")):  # the folds of a job array may race
        if folder.exists() and any(folder.iterdir()):
            return
        logger.info("Downloading %s to %s", url, folder)
        with atomic_folder(folder) as partial:
            unpack = pooch.Unzip if url.endswith(".zip") else pooch.Untar
            scratch = partial / ".download"
            try:
                pooch.retrieve(
                    url,
                    sha256,
                    path=scratch,
                    processor=unpack(extract_dir="files"),
                    progressbar=True,
                )
            except (OSError, EOFError, ValueError, tarfile.TarError, zipfile.BadZipFile) as error:
                raise InputError(
                    f"Downloading {url} failed: {first_line(error)}. Try again, or unpack it into "
                    f"{folder} by hand."
                ) from None
            entries = list((scratch / "files").iterdir())
            wrapped = len(entries) == 1 and entries[0].is_dir()
            for entry in list(entries[0].iterdir()) if wrapped else entries:
                entry.rename(partial / entry.name)
            shutil.rmtree(scratch)
