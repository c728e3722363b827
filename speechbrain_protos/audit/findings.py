"""`Audit`: what in a corpus and its split can make a score misleading."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speechbrain_protos.audit.confounds import Confound, confound_warnings, find_confounds
from speechbrain_protos.corpora.attributes import Column, attributes
from speechbrain_protos.corpora.cells import column_name
from speechbrain_protos.corpora.leaks import speakers_in
from speechbrain_protos.corpora.records import Clip
from speechbrain_protos.corpora.splits import Splits
from speechbrain_protos.factors.layout import Layout
from speechbrain_protos.factors.space import Space
from speechbrain_protos.scoring.answers import Answers

logger = logging.getLogger(__name__)


class Audit(NamedTuple):
    confounds: Sequence[Confound] = ()
    nuisance: Sequence[str] = ()  # the columns that the model was trained to ignore
    leaks: Sequence[str] = ()  # a line for each way in which test clips are not new to the model
    test_speakers: Mapping[str, Mapping[str, str]] = {}  # with what the manifest says of each
    few_clips: Sequence[str] = ()  # a line if most classes have very few

    @classmethod
    def of(
        cls,
        clips: Sequence[Clip],
        groups: Sequence[int],
        splits: Splits,
        space: Space,
        leaks: Sequence[str] = (),
    ) -> "Audit":
        """A model learns a confound from the training clips alone, so those decide."""
        nuisance, layout = space.ignored_columns, space.layout
        # The layout of `init_from` is given as that model's folder or name.
        is_table = isinstance(layout, Mapping) or (layout and Path(layout).is_file())
        labelling = list(map(column_name, Layout(layout).columns)) if is_table else []
        rows = [*splits.train, *splits.valid] or splits.test
        trained = [clips[index] for index in rows]
        confounds = find_confounds(trained, [groups[index] for index in rows], nuisance, labelling)
        return cls(confounds, nuisance, leaks, speakers_in(clips, splits.test))

    def warn(self) -> None:
        for line in confound_warnings(self.confounds):
            logger.warning("In the data, %s.", line)

    def add_to(self, results: dict[str, Any], answers: Answers) -> None:
        found = [confound.column for confound in self.confounds if not confound.may_be_label]
        paired = dict.fromkeys([*self.nuisance, *found])
        columns = attributes(answers.clips) if paired and answers.task.has_classes else {}
        pairings = {n: pairing_scores(answers, columns[n]) for n in paired if n in columns}
        for name in (confound.column for confound in self.confounds if confound.inseparable):
            if name in pairings and not _is_crossed(answers, columns[name]):
                del pairings[name]  # it would only repeat the usual score
        if pairings:
            results["test"]["pairing_accuracy"] = min(row["accuracy"] for row in pairings.values())
        results["data"]["test_speakers"] = dict(self.test_speakers)
        results |= {
            "confounds": [confound._asdict() for confound in self.confounds],
            "nuisance": list(self.nuisance),
            "pairings": pairings,
            "leaks": list(self.leaks),
            "few_clips": list(self.few_clips),
        }


def pairing_scores(answers: Answers, column: Column) -> dict[str, float]:
    """The accuracy with every pairing of an outcome and a value weighted alike, and their number.

    An outcome is a clip's class or, where each class is decided alone, its presence or absence.
    """
    rows = [row for row, value in enumerate(column) if value is not None]
    truth, is_right = answers.task.for_classes().decisions(
        answers.labels[rows], answers.scores[rows]
    )
    outcomes = truth * truth.shape[1] + np.arange(truth.shape[1])
    names, values = np.unique([str(column[row]) for row in rows], return_inverse=True)
    pairings = np.unique((outcomes * len(names) + values[:, None]).ravel(), return_inverse=True)[1]
    accuracies = np.bincount(pairings, is_right.ravel()) / np.bincount(pairings)
    return {
        "accuracy": float(accuracies.mean()),
        "tested": len(accuracies),
        "possible": len(np.unique(outcomes)) * len(names),
    }


def _is_crossed(answers: Answers, column: Column) -> bool:
    """Whether some label occurs with two values, and some value with two labels."""
    labels = map(answers.task.for_classes().text, answers.labels)
    pairs = {pair for pair in zip(labels, column, strict=True) if pair[1] is not None}
    return all(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True))
