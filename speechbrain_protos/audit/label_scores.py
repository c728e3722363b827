"""Find labels that may be wrong, with a linear model on the encoder's vectors."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from speechbrain_protos.corpora.records import Clip
from speechbrain_protos.corpora.splits import Splits, sample_by_class
from speechbrain_protos.data.ridge_cv import RidgeInputs
from speechbrain_protos.data.vectors import ClipVectors
from speechbrain_protos.files import write_csv
from speechbrain_protos.reporting.page import Page, clip_name, player

_MAX_FITTED, _MAX_RANKED = 2_000, 50_000
_AT_ONCE = 256  # clips; up to this many, `RidgeInputs.held_out` scores all and takes no sample
_PENALTY = 1.0  # times the vector's size; a strong penalty keeps wrong labels from being fitted
_PLAYED = 12


class LabelScore(NamedTuple):
    """A clip whose label may be wrong, since it sounds more like another one."""

    clip: Clip
    split: str
    sounds_like: str  # the likeliest other label
    doubt: float  # that one's score less the label's, where scores run from about 0 to 1

    @property
    def is_doubted(self) -> bool:
        return self.doubt > 0.1


def write_label_scores(folder: Path, label_scores: Sequence[LabelScore]) -> None:
    rows = (
        {"path": str(clip.path), "start": clip.start, "end": clip.end, "label": clip.label}
        | {"sounds_like": sounds_like, "doubt": doubt, "split": split}
        for clip, split, sounds_like, doubt in label_scores
    )
    write_csv(folder / "labels_to_check.csv", rows)


def rank_labels(vectors: ClipVectors, splits: Splits) -> list[LabelScore]:
    """Every clip, the most doubtful first.

    The model is fitted on training clips, and cross-validated by speaker or source.
    """
    examples = vectors.examples
    task = vectors.examples.task
    classes = task.only_classes(examples.labels[splits.train]).tolist()
    sample = sample_by_class(classes, max(_MAX_FITTED, len(task.names)))
    fitted = sorted((splits.train[row] for row in sample), key=examples.groups.__getitem__)
    rows = dict(zip(fitted, vectors.plain_to_fit(fitted)[:, None], strict=True))
    inputs, mean, std = RidgeInputs.of_examples(examples, fitted, rows.__getitem__).standardised()
    ridge = inputs.ridge(torch.eye(len(task.names)))
    penalty = _PENALTY * len(mean)
    split_of = {index: name for name, part in splits._asdict().items() for index in part}

    def scores_of(indices: list[int], scores: Tensor) -> Iterator[LabelScore]:
        others, leads = task.for_classes().other_labels(
            examples.labels[indices].numpy(), scores.numpy()
        )
        for index, other, lead in zip(indices, others, leads.tolist(), strict=True):
            yield LabelScore(
                examples.segments[index].clip,
                split_of.get(index, ""),
                task.for_classes().text(other),
                lead,
            )

    ranked: list[LabelScore] = []
    for part in _parts(fitted):
        indices, scores = inputs._replace(indices=part).held_out(ridge, [penalty])
        ranked += scores_of(indices, scores[0])
    weight, bias = ridge.solve(penalty)
    rest = [index for index in range(len(examples.labels)) if index not in rows]
    for part in _parts(rest[:: 1 + len(rest) // _MAX_RANKED]):
        ranked += scores_of(part, (vectors.plain_to_fit(part) - mean) / std @ weight.T + bias)
    return sorted(ranked, key=lambda row: -row.doubt)


def label_scores_section(page: Page, label_scores: Sequence[LabelScore]) -> None:
    doubted = [doubt for doubt in label_scores[:_PLAYED] if doubt.is_doubted]
    text = "No label stands out as wrong."
    if doubted:
        text = (
            "These clips sound more like another label, to a linear model that has not heard "
            "their speaker or source."
        )
    page.section("Labels to check", f"{text} labels_to_check.csv ranks every clip.")
    if doubted:
        rows = [
            [player(clip), clip.label or "none", sounds_like or "none", split, clip_name(clip)]
            for clip, split, sounds_like, _ in doubted
        ]
        page.table(["listen", "its label", "sounds like", "split", "file"], rows)


def _parts(indices: list[int]) -> Iterator[list[int]]:
    return (indices[first : first + _AT_ONCE] for first in range(0, len(indices), _AT_ONCE))
