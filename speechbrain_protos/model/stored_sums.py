"""Store the sufficient statistics that `teach` needs.

They reveal which clips were trained on, so they are kept beside the model folder, and are not
shared with it.
"""

import shutil
from pathlib import Path
from typing import NamedTuple

import torch

from speechbrain_protos.errors import InputError
from speechbrain_protos.files import atomic_folder, file_digest, write_text
from speechbrain_protos.migrations.models import upgraded_sums
from speechbrain_protos.model.description import Description
from speechbrain_protos.model.ridge import SufficientStatistics

RIDGE_SUMS, DETECTOR_SUMS = "sums.ckpt", "detector_sums.ckpt"


class ModelSums(NamedTuple):
    """Both must be compact, so that no row is a clip's vector."""

    ridge: SufficientStatistics | None = None
    detector: SufficientStatistics | None = None


def sums_folder(model: Path) -> Path:
    """
    >>> sums_folder(Path("run/model")).name
    'model.sums'
    """
    model = model.resolve()
    return model.with_name(f"{model.name}.sums")


def check_replaceable(model: Path) -> None:
    """Refuse a folder of sums that holds other files, since it will be replaced whole."""
    names = {path.name for path in sums_folder(model).glob("*")}
    if sums_folder(model).is_file() or names - {RIDGE_SUMS, DETECTOR_SUMS, ".gitignore"}:
        raise InputError(f"{sums_folder(model)} is where the model's sums go. Move it away.")


def save_sums(model: Path, sums: ModelSums, description: Description) -> None:
    """Write the sums beside the folder `model`, and record their checksums in its description."""
    checksums = {RIDGE_SUMS: "", DETECTOR_SUMS: ""}
    if sums.ridge or sums.detector:
        check_replaceable(model)
        with atomic_folder(sums_folder(model)) as partial:
            write_text(partial / ".gitignore", "*\n")
            if sums.ridge:
                checksums[RIDGE_SUMS] = _save(sums.ridge, partial / RIDGE_SUMS)
            if sums.detector:
                checksums[DETECTOR_SUMS] = _save(sums.detector, partial / DETECTOR_SUMS)
    if description.ridge:
        description.ridge.sums_sha256 = checksums[RIDGE_SUMS]
    description.detector_sums_sha256 = checksums[DETECTOR_SUMS]


def copy_sums(model: Path, destination: Path) -> None:
    for path in sums_folder(model).glob("*.ckpt"):
        shutil.copyfile(path, destination / path.name)


def read_sums(model: Path, description: Description) -> ModelSums:
    """Read a model's sums, from inside its folder if they were shared, or else from beside it."""
    ridge = detector = None
    if description.ridge:
        ridge = _read(model, RIDGE_SUMS, description.ridge.sums_sha256)
    if description.architecture.detector:
        detector = _read(model, DETECTOR_SUMS, description.detector_sums_sha256)
    return ModelSums(ridge, detector)


def _save(sums: SufficientStatistics, path: Path) -> str:
    parts = sums._replace(root=sums.root.float())._asdict()
    with path.open("wb") as file:  # so that a full disk is reported as such
        torch.save({name: part for name, part in parts.items() if part is not None}, file)
    return file_digest(path)


def _read(model: Path, name: str, sha256: str) -> SufficientStatistics:
    paths = [folder / name for folder in (model, sums_folder(model)) if (folder / name).is_file()]
    if not (sha256 and paths):
        raise InputError(
            f"This model came without its sums, {name}, so it can't be taught. Training leaves "
            f"them in a folder beside the model's: put that at {sums_folder(model)}, or ask the "
            "model's author for it."
        )
    stored = torch.load(Description.checked(paths[0], sha256), weights_only=True)
    return SufficientStatistics(**upgraded_sums(stored))
