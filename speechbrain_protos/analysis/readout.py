"""Do the named dimensions really hold their factors? Levels are integers, and -1 is missing."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from torch import Tensor

from speechbrain_protos.audio import SAMPLE_RATE, resample
from speechbrain_protos.factors.coding import Factor, spans

# Each change is applied downwards and upwards. Resampling changes tempo with pitch.
CHANGES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "gain": lambda wav, sign: wav * 10 ** (sign * 6 / 20),
    "pitch": lambda wav, sign: resample(wav, round(SAMPLE_RATE * 1.25**sign)),
}


def agreement(guessed: np.ndarray, levels: np.ndarray) -> float | None:
    """How often the guess is the measured level, among the clips that have one."""
    known = levels >= 0
    return float((guessed == levels)[known].mean()) if known.any() else None


def joint_probability(labels: np.ndarray, levels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """P(class, level), as [classes, levels]."""
    counts = np.zeros(shape)
    np.add.at(counts, (labels[levels >= 0], levels[levels >= 0]), 1)
    return counts / max(1, counts.sum())


def probe(train_free: np.ndarray, train_levels: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The levels that a linear probe, fitted on the training clips, reads from free dimensions."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    known = train_levels >= 0
    if not free.shape[1] or len(set(train_levels[known])) < 2:
        return np.full(len(free), np.bincount(train_levels[known]).argmax())
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return model.fit(train_free[known], train_levels[known]).predict(free)


def response(
    embed: Callable[[Tensor], np.ndarray], wavs: Iterable[Tensor], factors: Sequence[Factor]
) -> dict[str, dict[str, float]]:
    """For each factor and change of the audio, how far the level that the model reads moves.

    For a measured factor it is the mean rise in levels from the lowered to the raised clip. For
    categories, which have no order, it is the share of clips whose category changes.
    """
    pairs = np.array(
        [
            [[embed(change(w, sign)) for sign in (-1, 1)] for change in CHANGES.values()]
            for w in wavs
        ]
    )
    moves: dict[str, dict[str, float]] = {factor.name: {} for factor in factors}
    for factor, span in spans(factors):
        for index, change in enumerate(CHANGES):
            lowered, raised = (factor.read(pairs[:, index, side, span]) for side in (0, 1))
            move = raised != lowered if factor.cuts is None else raised - lowered
            moves[factor.name][change] = float(move.mean())
    return moves
