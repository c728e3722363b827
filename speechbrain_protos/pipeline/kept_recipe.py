"""A run keeps its recipe, and a rerun of that says how it differs from the author's."""

import hashlib
import logging
import os
import platform
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import torch

from speechbrain_protos import __version__
from speechbrain_protos.config import nodes
from speechbrain_protos.config.document import PLACEHOLDER, Document
from speechbrain_protos.config.portable import portable
from speechbrain_protos.config.record import (
    RECIPE_RECORD,
    RecipeRecord,
    read_recipe_record,
    recipe_in,
)
from speechbrain_protos.corpora.splits import class_sizes
from speechbrain_protos.files import atomic_folder, digest, write_json
from speechbrain_protos.migrations.recipes import comparable_settings
from speechbrain_protos.model.folder import WEIGHTS
from speechbrain_protos.own_code import imports, own_files
from speechbrain_protos.tasks import TASKS
from speechbrain_protos.training.run import Run

logger = logging.getLogger(__name__)

_LIBRARIES = "speechbrain torch torchaudio transformers numpy scipy soundfile av praat-parselmouth"
_SCRIPT = """from speechbrain_protos import run_recipe
{imports}
if __name__ == "__main__":
    run_recipe({arguments})
"""
_PATH_IN_CODE = re.compile(rb"""["'](/(?!dev/)[\w.-]+/[\w.-]|[A-Z]:[\\/]+\w)""")
_MAX_SHOWN = 12


class Sources(NamedTuple):
    """The files that a run was started from."""

    document: Document  # the whole YAML file, with its overrides
    path: Path | None  # of the YAML file that the run was given
    brain: type
    script: Path | None


class KeptRecipe:
    """Written before training, since the author may edit the files meanwhile.

    `data` and `settings` are for the record. The settings are those that the YAML does not show.
    """

    def __init__(
        self,
        folder: Path,
        sources: Sources,
        device: str,
        processes: int,
        data: dict[str, Any],
        settings: dict[str, Any],
        codebook: Any,
    ):
        self.folder = folder
        path = sources.path
        self.authors = read_recipe_record(recipe_in(path.parent)) if path else None
        name, files, imported = _code(sources.brain, sources.script, sources.document)
        document = portable(sources.document, code=b"".join(files.values()))
        self.record = RecipeRecord(
            script=name,
            data=data,
            versions=_versions(device, imported) | {"processes": processes},
            settings={key: document.plain_or_line(key) for key in document} | settings,
            code={"Brain": sources.brain.__name__}
            | {file: digest(text.splitlines())[:12] for file, text in files.items()},
        )
        self._say_differences("data", "versions", "settings", "code")
        foreign = self.folder.exists() and not (self.folder / RECIPE_RECORD).exists()
        self.keeps = not foreign and not (path and self.folder.resolve() == path.parent.resolve())
        if not self.keeps:
            logger.warning("%s is in use, so the run's recipe is not kept there.", self.folder)
            return
        files["hyperparams.yaml"] = str(document).encode()
        if isinstance(codebook, str) and codebook.endswith(".npy"):
            files["codebook.npy"] = Path(codebook).read_bytes()
        with atomic_folder(self.folder) as partial:
            for file, content in files.items():
                (partial / file).parent.mkdir(parents=True, exist_ok=True)
                (partial / file).write_bytes(content)
            write_json(partial / RECIPE_RECORD, self.record.model_dump(mode="json"))

    @classmethod
    def of_run(cls, run: Run, path: Path | None, brain: type, script: Path | None) -> "KeptRecipe":
        document = Document(run.recipe.text, run.recipe.document.path)
        contents = run.contents
        settings = {name: contents[name] for name in ("encoder weights", "initial model")}
        return cls(
            run.settings.output_folder / "recipe",
            Sources(document, path, brain, script),
            run.device,
            contents["processes"],
            _data(run),
            settings | {"codebook values": contents["codebook"]},
            run.hparams.get("codebook"),
        )

    def add_scores(self, results: dict[str, Any]) -> None:
        hasher = hashlib.sha256()  # of the values, since each torch lays its files out differently
        path = self.folder.with_name("model") / WEIGHTS
        weights = torch.load(path, weights_only=True, mmap=True) if path.is_file() else {}
        for _, tensor in sorted(weights.items()):
            hasher.update(tensor.double().numpy().tobytes())
        self.record.scores = {
            f"{split} {name}": round(results[split][name], 4)
            for split in ("valid", "test")
            for name in dict.fromkeys([TASKS[results["task"]].main, "accuracy", "uar"])
            if results[split] and results[split].get(name) is not None
        } | {"weights": hasher.hexdigest()[:12]}
        if self.keeps:
            write_json(self.folder / RECIPE_RECORD, self.record.model_dump(mode="json"))
        self._say_differences("scores")

    def _say_differences(self, *parts: str) -> None:
        if self.authors is None:
            return
        lines = []
        for part in parts:
            was = getattr(self.authors, part)
            now = self.record.model_dump(mode="json")[part]
            names = list(was | now)
            if part == "settings" and self.authors.format < self.record.format:
                names = comparable_settings(was, now)
            changes = [
                f"    {name}: was {was.get(name, 'absent')}, is now {now.get(name, 'absent')}"
                for name in names
                if was.get(name) != now.get(name) and was.get(name) != PLACEHOLDER
            ]
            same = "the same, and so are the weights" if part == "scores" else "the same"
            lines += [f"  {part}: {'different' if changes else same}", *changes[:_MAX_SHOWN]]
            if len(changes) > _MAX_SHOWN:
                lines.append(f"    and {len(changes) - _MAX_SHOWN} more")
        logger.info("Against the author's run:\n%s", "\n".join(lines))


def _code(
    brain: type, script: Path | None, document: Document
) -> tuple[str, dict[str, bytes], set[str]]:
    """The script's name, the user's files by name, and all that they and the YAML import."""
    names = {nodes.dotted_name(node) for key in document for node in nodes.walk(document.node(key))}
    names = names - {""} | {brain.__module__, *(imports(script) if script else ())}
    beside = [  # the script may also import by a computed name
        name
        for name, module in list(sys.modules.items())
        if script
        and f"{script.parent}{os.sep}" in str(getattr(module, "__dict__", {}).get("__file__"))
    ]
    paths = {name.as_posix(): path for name, path in own_files(*names, *beside).items()}
    name = "train.py" if paths.get("train.py", script) == script else "train_recipe.py"
    paths |= {name: script} if script else {}
    files = {file: path.read_bytes() for file, path in paths.items()}
    for file, content in files.items():
        if _PATH_IN_CODE.search(content):
            logger.warning("%s has an absolute path, which the run's recipe will show.", file)
    if not script:
        text = _SCRIPT.format(imports="", arguments="")
        if brain.__module__ == "__main__" or brain.__qualname__ != brain.__name__:
            logger.warning("The run's recipe lacks %s: define it in a file.", brain.__name__)
        elif not brain.__module__.startswith("speechbrain_protos."):
            line = f"from {brain.__module__} import {brain.__name__}\n"
            text = _SCRIPT.format(imports=line, arguments=f"brain_class={brain.__name__}")
        files[name] = text.encode()
    return name, files, names.union(*map(imports, paths.values()))


def _data(run: Run) -> dict[str, Any]:
    counts = class_sizes(run.data.clips)
    return {
        "fingerprint": run.data.fingerprint[:12],
        **{f"{name} clips": len(indices) for name, indices in run.splits._asdict().items()},
        **{name: run.contents.get(name) for name in ("background recordings", "factor values")},
        **{f"clips of {label}": counts[label] for label in run.data.names},
    }


def _versions(device: str, imported: Iterable[str]) -> dict[str, Any]:
    """Return the libraries' versions, and anything else that can change numerical results."""
    versions = {"python": platform.python_version(), "speechbrain-protos": __version__}
    others = {name.partition(".")[0] for name in imported} - {"speechbrain_protos"}
    for name in (*_LIBRARIES.split(), *sorted(others)):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    hardware = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    return versions | {"device": hardware, "threads": torch.get_num_threads()}
