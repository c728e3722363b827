"""Find the role of each column in a table, from our column names or other common ones."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from speechbrain_protos.corpora.table import Row
from speechbrain_protos.corpora.times import Times, find_times
from speechbrain_protos.errors import InputError

# Each list is in order of preference. The other names count only where ours are absent.
PATHS = ["path", "wav"]
OTHER_PATHS = """audio_filepath file_name audio_file_name filename filepath file_path audio_path
    wav_path relative_path audio_file audio_filename wav_file wav_filename slice_file_name fname
    file audio sound_file recording""".split()  # noqa: SIM905
OTHER_LABELS = """labels primary_label class class_name classname class_label category annotation
    event_label event_labels scene_label species common_name command tag target class_string emo
    class_id choice choices topic""".split()  # noqa: SIM905
GROUPS = ["group", "speaker", "speaker_id", "spk_id"]
SPEAKERS = [*GROUPS[1:], "client_id", "speakerid", "speaker_name", "spk", "spkid", "talker"]
_SOURCES = ["group_id", "src_file", "fsid"]
_SPLITS = ["subset", "set", "partition", "data_split", "split_name"]
_FOLDS = ["kfold", "cv_fold", "fold_id"]

_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "validation", "val", "dev", "devel", "development"], "valid"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
_LOOKALIKES = {
    "speaker": ("speaker|spk|talker|subject|participant|actor|user|patient|session", "speaker"),
    "split": ("split|subset|set|partition|k?fold|train|test", "split or fold"),
}


class NoLabels(InputError):
    """Raised for a table that has no column of labels."""


def split_called(name: str) -> str | None:
    """The split that a cell, a folder or a table is named after, if any.

    >>> split_called("Dev"), split_called("train_manifest"), split_called("train_horn")
    ('valid', 'train', None)
    """
    words = set(re.split(r"[\s_.-]+", name.casefold()))
    words -= {"set", "data", "split", "audio", "manifest", "metadata"}
    return _SPLIT_NAMES.get(words.pop().removesuffix("set")) if len(words) == 1 else None


def splits_called(names: Collection[str]) -> dict[str, str]:
    """The split of each of these folders, tables or cells that is named after one.

    Other words may stand beside a split's name, as on the Hub, if they all have one.

    >>> splits_called(["train-clean-100", "test.other"]), splits_called(["train_horn", "dog"])
    ({'train-clean-100': 'train', 'test.other': 'test'}, {})
    """
    loose = {name: split for name in names if (split := split_within(name))}
    if len(loose) == len(set(names)) and len(set(loose.values())) > 1:
        return loose
    return {name: split for name in names if (split := split_called(name))}


def split_within(name: str) -> str | None:
    words = re.split(r"[\s\d_.-]+", name.casefold())
    return split_called(name) or next(filter(None, map(_SPLIT_NAMES.get, words)), None)


def is_about_the_clip(name: str) -> bool:
    """Whether a column of zeros and ones is named as something other than a class."""
    known = (*GROUPS, *SPEAKERS, *_SOURCES, *_SPLITS, *_FOLDS, "id", "index", "split", "fold")
    return name in (*known, "channel", "sex", "gender", "manually_verified", "start", "offset")


def file_name_column(names: Sequence[str]) -> str | None:
    """Find an audiofolder's path column: `file_name`, or a name that ends with it."""
    found = (name for name in names if name.endswith("file_name") and name != "slice_file_name")
    return min(found, key=lambda name: (name != "file_name", "audio" not in name), default=None)


@dataclass
class Columns:
    """The columns that we read. Of several paths or groups, the first usable one counts."""

    names: list[str]
    paths: list[str]
    label: str
    groups: list[str]
    split: str | None
    fold: str | None
    times: Times

    @property
    def roles(self) -> dict[str, str]:
        """The name of the column for each role that has one."""
        roles = {"path": self.paths[0], "group": next(iter(self.groups), None), "label": self.label}
        roles |= {"split": self.split, "fold": self.fold}
        roles |= {"start": self.times.start, "end": self.times.end, "duration": self.times.duration}
        return {role: name for role, name in roles.items() if name}

    @property
    def are_detections(self) -> bool:
        """Whether the table starts with `detect`'s columns, and is not `evaluate`'s."""
        is_scored = "outcome" in self.names
        return not is_scored and list(self.names[:5]) == [
            "path",
            "start",
            "end",
            "label",
            "probability",
        ]

    @property
    def unused(self) -> list[str]:
        return [name for name in self.names if name not in self.roles.values()]

    def __str__(self) -> str:
        taken = ", ".join(f"{role} from {name!r}" for role, name in self.roles.items())
        return f"{taken}; not used: {', '.join(self.unused)}" if self.unused else taken

    def cautions(self) -> list[str]:
        """Warn of unused columns that look as if they were meant for a role that has none."""
        filled = {
            "speaker": self.groups or self.label in SPEAKERS,
            "split": self.split or self.fold,
        }
        found = [
            f"the column {name!r} looks like a {kind}, but is not used; if it is one, call it "
            f"{ours}"
            for kind, (words, ours) in _LOOKALIKES.items()
            for name in self.unused
            if not filled[kind] and re.search(f"(^|[^a-z])({words})(id|time)?($|[^a-z])", name)
        ]
        if len(self.groups) > 1:
            found.append(f"splits keep each {self.groups[0]} together, and go by no other column")
        return found


def names_in(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for _, cells in rows for name in cells if name))


def find_label(names: Sequence[str], label_column: str) -> str | None:
    others = {"label": OTHER_LABELS, "speaker": SPEAKERS}.get(label_column, [])
    return next((name for name in [label_column, *others] if name in names), None)


def find_columns(table: Path, rows: Sequence[Row], label_column: str) -> Columns:
    names = names_in(rows)
    label = find_label(names, label_column)

    def among(candidates: Sequence[str]) -> list[str]:
        return [name for name in candidates if name in names and name != label]

    def values(name: str) -> set[str]:
        return {cells[name] for _, cells in rows if cells.get(name)}

    paths = among(PATHS) or among(OTHER_PATHS)[:1]
    file_name = file_name_column(names)
    if table.stem.lower() == "metadata" and file_name:
        paths = [file_name, *among(PATHS)]
    if not paths:
        raise InputError(f"{table} has no column 'path'; its columns are {', '.join(names)}.")
    if not label:
        raise NoLabels(
            f"{table} has no column {label_column!r}. Name the one that holds the labels with "
            f"--label_column, or those with numbers to predict with --targets; "
            f"its columns are {', '.join(names)}."
        )
    # When the labels are the speakers, every speaker has to be on both sides of a split.
    others = _SOURCES if label in SPEAKERS else [*SPEAKERS, *_SOURCES]
    groups = among(GROUPS) or among(others)[:1]
    split: str | None = "split" if "split" in names else None
    fold: str | None = "fold" if "fold" in names else None
    if not split and not fold:
        split = next((n for n in among(_SPLITS) if all(map(split_called, values(n) or "?"))), None)
        fold = next(iter(among(_FOLDS)), None)
    return Columns(names, paths, label, groups, split, fold, find_times(table, rows, among(names)))
