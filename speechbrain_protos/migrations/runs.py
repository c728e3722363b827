"""Runs and their recipes, as earlier releases stored them.

| run | what it lacks |
| --- | --- |
| 1 | Several settings, a temperature in its checkpoints, and validation that spares tiny classes |
| 2 | Its splits, and some columns of its data |
| 3 | Its defaults and its table of clips |
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import yaml

from speechbrain_protos.files import read_json, read_versioned

Stored = TypeVar("Stored")

RUN_FORMAT, RECIPE_FORMAT = 4, 2
CHECKPOINT_FORMAT, SPLITS_FORMAT, CLIPS_FORMAT = 1, 1, 1

# The value that each setting had in runs that did not store it.
_FORMER_DEFAULTS: dict[str, Any] = {
    "find_sound": False,
    "views": 0,
    "balance": False,
    "center_rate": None,
    "pitch_ceiling": 0,
    "encoder_options": {},
    "decoupled_decay": True,
    "classifier_norm": False,
    "mixup_waveforms": False,
    "layout": None,
    "free_dim": None,
    "penalty": None,
    "margin": 0.2,
    "cosine_scale": 30.0,
    "sentence_len": None,
    "opt_class": None,
    "lr_annealing": None,
    "fea_augment": None,
    "classifier": None,
    "nuisance": [],
    "label_separator": None,
}
_CONTENTS = dict.fromkeys(["initial model", "background recordings", "negative recordings"])
_GROUP_COLUMNS = ("group", "speaker", "speaker_id", "spk_id")
_AST_OPTIONS = ("centre_crop", "mask_before_norm")
_NO_SETTINGS = {"data", "codebook", "processes", "layout", "measures", "modules", "factor_measures"}


def read_run(path: Path, kind: Callable[..., Stored]) -> Stored:
    """`run.json`, in today's form."""

    def migrated(**content: Any) -> Stored:
        if content["format"] < 4:
            written = _yaml_keys(path.with_name("hyperparams.yaml"))
            identity = _settings_of(content["identity"], written)
            content |= {"identity": _CONTENTS | identity, "defaults": _defaults(identity, written)}
        return kind(**content)

    return read_versioned(path, migrated, RUN_FORMAT, "Choose another output_folder.")


def read_recipe(path: Path, kind: Callable[..., Stored]) -> Stored:
    """`recipe.json`, in today's form."""

    def migrated(**content: Any) -> Stored:
        if content["format"] < 2:
            written = _yaml_keys(path.with_name("hyperparams.yaml"))
            settings = _settings_of(content["settings"], written)
            content |= {"settings": settings, "defaults": _defaults(settings, written)}
        return kind(**content)

    return read_versioned(path, migrated, RECIPE_FORMAT, "Copy the recipe again, or delete it.")


def _settings_of(stored: Mapping[str, Any], written: Mapping[str, Any] | None) -> dict[str, Any]:
    """Translate stored settings into today's values with the same meaning."""
    settings = _FORMER_DEFAULTS | dict(stored)
    settings["compute_cost"] = settings.pop("loss", None)
    objective = settings.get("objective")
    if objective == "named" and str(stored.get("measures", "")).count(",") > 3:
        settings["factors"] = ["speech", "sound"]
    if settings["opt_class"] is not None and "schedule" not in (written or {}):
        settings["schedule"] = "constant"
    options = {name: True for name in _AST_OPTIONS if settings.pop(name, False)}
    if settings.get("encoder") == "ast":
        settings["encoder_options"] = settings["encoder_options"] | options
    return settings


def _defaults(settings: Mapping[str, Any], written: Mapping[str, Any] | None) -> dict[str, Any]:
    """These runs did not record which settings were stated, so use all the plain ones."""
    defaults = {
        name: value
        for name, value in settings.items()
        if name not in _NO_SETTINGS and " " not in name and not _is_yaml(value)
    }
    if written is not None:  # these were no part of a run's identity
        defaults = {"number_of_epochs": 25, "encoder_source": None} | defaults
        defaults |= {k: written[k] for k in ("number_of_epochs", "encoder_source") if k in written}
    return {name: value for name, value in defaults.items() if not _is_yaml(value)}


def _is_yaml(value: Any) -> bool:
    return isinstance(value, str) and "!" in value


def _yaml_keys(path: Path) -> dict[str, Any] | None:
    """The top level of a YAML file, with "!" for each value that is not plain."""
    if not path.is_file():
        return None
    keys = {}
    root: Any = yaml.compose(path.read_text("utf-8-sig"), yaml.SafeLoader)
    for key, node in root.value:
        is_plain = isinstance(node, yaml.ScalarNode) and node.tag.startswith("tag:")
        keys[key.value] = yaml.SafeLoader("").construct_object(node) if is_plain else "!"
    return keys


def former_recipe_file(folder: Path, hparams_file: Path) -> Path | None:
    """The run's own YAML file, if it began with a paper's recipe that has since been rewritten."""
    stored = read_json(folder / "run.json")
    encoder = str(stored["identity"].get("encoder"))
    own_file = folder / "hyperparams.yaml"
    if stored["format"] < 4 and own_file.is_file() and hparams_file.stem.startswith(encoder):
        return own_file
    return None


def former_readings(clips: list[Any]) -> Iterator[list[Any]]:
    """Yield the clips as each release that stored no table of them may have read them."""
    yield [replace(clip, split=None) for clip in clips]  # the Hub's split names
    yield [replace(clip, channel=None, overshoot=0.0) for clip in clips]  # Kaldi's channels
    yield [replace(clip, stated_seconds=None) for clip in clips]  # a null offset
    yield [replace(clip, group=_group_as_typed(clip)) for clip in clips]
    yield [_by_other_path_column(clip) for clip in clips]
    yield [_as_first_release(clip) for clip in clips]


def _group_as_typed(clip: Any) -> str | None:
    """Only letter case was ignored, and "NA" or "-" named a group."""
    cells = [clip.columns[name] for name in _GROUP_COLUMNS if clip.columns.get(name)]
    return cells[0].casefold() if cells else clip.group


def _by_other_path_column(clip: Any) -> Any:
    """Read a clip as when any other path column took precedence over `file_name`."""
    name = clip.columns.get("file_name", "")
    others = [clip.columns[k] for k in ("path", "wav", "file", "filename") if clip.columns.get(k)]
    if not (name and others):
        return clip
    return replace(clip, path=clip.path.parents[len(Path(name).parts) - 1] / others[0])


def _as_first_release(clip: Any) -> Any:
    """Without the speakers and times under other names, which that release did not read."""
    has_group = any(clip.columns.get(name) for name in _GROUP_COLUMNS)
    return replace(
        clip,
        group=clip.group if has_group or not clip.columns else None,
        start=clip.start if "start" in clip.columns else 0.0,
        end=clip.end if "end" in clip.columns or clip.in_samples else None,
        stated_seconds=None,
    )


def split_options(folder: Path) -> dict[str, Any]:
    """With these, `make_splits` repeats the splits of a run that did not store them."""
    return {"spare_tiny_classes": read_json(folder / "run.json")["format"] > 1}


def loss_chooses_the_head(folder: Path) -> bool:
    """In the first release, a loss of the user's own always got a linear head."""
    return read_json(folder / "run.json")["format"] > 1


def restore_former_pull(folder: Path, loss: Any) -> None:
    """A `PrototypeTerm` with no weight had the paper's 1/k."""
    if read_json(folder / "run.json")["format"] < 4:
        for term in loss.modules():
            if hasattr(term, "is_default") and term.weight is None:
                term.weight, term.is_default = "1/k", False


def checkpoint_weights(saved: dict[str, Any], current: Mapping[str, Any]) -> dict[str, Any]:
    """The first release's checkpoints lack the temperature, which is 1 until it is calibrated."""
    name = "network.head.temperature"
    return {name: current[name]} | saved
