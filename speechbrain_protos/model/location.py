"""Find the model that a path or a Hub name stands for. This needs no torch."""

from pathlib import Path

from speechbrain_protos.errors import InputError
from speechbrain_protos.hub import path_or_hub_name

DESCRIPTION = "model.json"


def local_folder(source: str | Path) -> Path | None:
    """The model's folder, or None for a Hub name. Raises for a path that holds no model."""
    folder = Path(source)
    if (folder / DESCRIPTION).exists():
        return folder
    if folder.exists():
        hint = f" Did you mean {folder / 'model'}?" if (folder / "model").is_dir() else ""
        raise InputError(f"{folder} is not a model folder, or is damaged: no {DESCRIPTION}.{hint}")
    if (folder.parent / "run.json").exists():
        raise InputError(
            f"The run in {folder.parent} has no model called {folder.name!r}. If it is not "
            "finished, run the training command again to resume it."
        )
    path_or_hub_name(source)
    return None
