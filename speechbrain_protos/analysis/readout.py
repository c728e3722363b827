"""Do the named dimensions really hold their factors? Levels are integers, and -1 is missing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from speechbrain_protos.analysis.answers import Split
from speechbrain_protos.audio import SAMPLE_RATE, load_audio, resample
from speechbrain_protos.factors.coding import Factor, spans
from speechbrain_protos.model.folder import Model

# Each change is applied downwards and upwards. Resampling changes tempo with pitch.
CHANGES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "gain": lambda wav, sign: wav * 10 ** (sign * 6 / 20),
    "pitch": lambda wav, sign: resample(wav, round(SAMPLE_RATE * 1.25**sign)),
}
_RESPONSE_CLIPS, _RESPONSE_SECONDS = 24, 10


def readouts(
    factors: Sequence[Factor], joint: Mapping[str, np.ndarray], split: Split
) -> dict[str, dict[str, float | None]]:
    """For each factor, how often it is read rightly, and guessed rightly from the class."""
    return {
        f.name: {
            "readout": agreement(f.read(split.embeddings[:, span].numpy()), split.levels[f.name]),
            "label_only": agreement(
                joint[f.name].argmax(1)[split.labels.numpy()], split.levels[f.name]
            ),
        }
        for f, span in spans(factors)
    }


def factor_figures(
    model: Model, joint: Mapping[str, np.ndarray], train: Split, test: Split
) -> dict[str, dict[str, Any]]:
    """Each factor's readout, leakage and response on the test clips."""
    network, description = model
    seen, free = (network.class_part(split.embeddings).numpy() for split in (train, test))
    clips, device = test.clips[:: -(-len(test.clips) // _RESPONSE_CLIPS)], network.prototypes.device
    moves = response(
        lambda wav: network.hear(wav[None].to(device)).embeddings[0].numpy(force=True),
        (load_audio(c.path, c.start, c.end)[: _RESPONSE_SECONDS * SAMPLE_RATE] for c in clips),
        description.factors,
    )
    return {
        name: {
            **figures,
            "leakage": agreement(probe(seen, train.levels[name], free), test.levels[name]),
            "response": moves[name],
            "validation_readout": description.validation_readout.get(name, {}).get("readout"),
        }
        for name, figures in readouts(description.factors, joint, test).items()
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
