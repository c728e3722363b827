"""Score how well the named dimensions encode their factors. A level of -1 means missing."""

from collections.abc import Mapping, Sequence

import numpy as np

from speechbrain_protos.runtime.factor_coding import spans
from speechbrain_protos.scoring.answers import Answers


def readouts(
    usual: Mapping[str, Sequence[int]], split: Answers
) -> dict[str, dict[str, float | None]]:
    """Return each learnt factor's accuracy, and that of guessing its level from the class.

    `usual` has each class's commonest level in training. An axis is also scored as a number.
    """
    levels = levels_of(split)
    labels = split.embedded_classes.numpy()
    axes = split.axis_scores()
    return {
        f.name: {
            "readout": agreement(f.read(split.embeddings[:, span].numpy()), levels[f.name]),
            "label_only": agreement(
                np.array(usual[f.name])[labels[labels >= 0]], levels[f.name][labels >= 0]
            ),
            "missing": int((levels[f.name] < 0).sum()),
            **axes.get(f.name, {}),
        }
        for f, span in spans(split.factors)
        if f.extremeness is None
    }


def levels_of(split: Answers) -> dict[str, np.ndarray]:
    codes = np.empty(0) if split.codes is None else split.codes.numpy()
    return {factor.name: factor.read(codes[:, span]) for factor, span in spans(split.factors)}


def agreement(guessed: np.ndarray, levels: np.ndarray) -> float | None:
    """How often the guess is the measured level, among the clips that have one.

    None if they all have the same level, since a constant guess would then get 0% or 100%.
    """
    known = levels >= 0
    return float((guessed == levels)[known].mean()) if len(set(levels[known])) > 1 else None
