"""Trial lists: VoxCeleb's `1 PATH PATH`, and Kaldi's `UTTERANCE UTTERANCE target`."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechbrain_protos.audio import is_audio
from speechbrain_protos.corpora.cells import folded
from speechbrain_protos.corpora.kaldi import UTTERANCE, read_kaldi
from speechbrain_protos.corpora.records import Clip
from speechbrain_protos.corpora.table import read_lines, split_line
from speechbrain_protos.errors import InputError

_FORM = (
    "A trial is '1 PATH PATH' (same) or '0 PATH PATH', or 'NAME NAME target' or 'NAME NAME "
    "nontarget'; quote a path that holds a space."
)
_WORDS = {"target": True, "nontarget": False, "tgt": True, "imp": False}
_VERDICTS = _WORDS | {"1": True, "0": False}


class Trial(NamedTuple):
    same: bool
    first: str
    second: str


def read_trials(path: Path) -> list[Trial]:
    """Tabs, commas or semicolons may stand for the spaces, and a title or header is passed over."""
    if not path.is_file():
        raise InputError(f"The trial list {path} does not exist.")
    trials: list[Trial] = []
    for number, line in read_lines(path):
        cells = _cells(line)
        if not trials and _is_header(cells):
            continue
        first, last = (folded(cells[end]) if len(cells) == 3 else "" for end in (0, -1))
        if first in _VERDICTS and last not in _WORDS:
            trials.append(Trial(_VERDICTS[first], *cells[1:]))
        elif last in _VERDICTS:
            trials.append(Trial(_VERDICTS[last], *cells[:2]))
        elif cells and (trials or number > 50 or cells[0] in _VERDICTS or _WORDS.keys() & cells):
            raise InputError(f"{path}, line {number} is no trial. {_FORM}")
    if len({trial.same for trial in trials}) < 2:
        raise InputError(f"{path} needs trials of both kinds. {_FORM}")
    return trials


def as_arrays(trials: list[Trial]) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray]:
    """The files' names, and for each trial the numbers of its two files and its verdict."""
    names = sorted({name for trial in trials for name in (trial.first, trial.second)})
    number_of = {name: number for number, name in enumerate(names)}
    first = np.array([number_of[trial.first] for trial in trials])
    second = np.array([number_of[trial.second] for trial in trials])
    return names, first, second, np.array([trial.same for trial in trials])


def clips_named(names: Collection[str], root: Path) -> list[Clip]:
    """A name is a path from `root`, an utterance of its `wav.scp`, or a path with no suffix."""
    paths = {name: root / name.replace("\\", "/") for name in names}
    found = {name: Clip(path, name) for name, path in paths.items() if os.path.isfile(path)}
    if len(found) < len(names) and (root / "wav.scp").is_file():
        found |= {clip.label: clip for clip in read_kaldi(root, UTTERANCE, None).accepted_clips()}
    for folder in {path.parent for name, path in paths.items() if name not in found}:
        beside = {file.stem: file for file in folder.glob("*.*") if is_audio(file)}
        inside = (n for n, p in paths.items() if p.parent == folder and p.name in beside)
        found = {name: Clip(beside[paths[name].name], name) for name in inside} | found
    missing = [name for name in names if name not in found]
    if missing:
        raise InputError(
            f"{len(missing)} files of the trials are missing, such as {paths[missing[0]]}. Paths "
            "start at the list's folder, or at --data_root, where a wav.scp may name them too."
        )
    return [found[name] for name in names]


def _is_header(cells: list[str]) -> bool:
    """Whether this is a header such as `enrol,test,target`, which could pass for a trial."""
    names = [folded(cell) for cell in cells]
    return "test" in names and any(name.startswith(("enrol", "model")) for name in names)


def _cells(line: str) -> list[str]:
    """Split a line at the separator that follows its first cell."""
    after_first = re.match(r'(?:"[^"]*"|[^\s,;]*) *([\t,;])', line)
    if after_first:
        return list(filter(None, split_line(line, after_first[1])))
    return list(filter(None, split_line(" ".join(line.split("\t")), " ")))
