"""Score how well the named dimensions encode their factors. A level of -1 means missing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.audio import SAMPLE_RATE, resample
from speechbrain_protos.model.backend import TorchBackend
from speechbrain_protos.model.folder import Model
from speechbrain_protos.runtime.factor_coding import Factor, spans
from speechbrain_protos.scoring.contributions import dimension_shares, relevance
from speechbrain_protos.scoring.scored import Scored

# Each change is applied downwards and upwards. Resampling changes tempo with pitch.
CHANGES: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "gain": lambda wav, sign: wav * 10 ** (sign * 6 / 20),
    "pitch": lambda wav, sign: resample(wav, round(SAMPLE_RATE * 1.25**sign)),
}
_RESPONSE_CLIPS, _RESPONSE_SECONDS = 24, 10


def readouts(
    usual: Mapping[str, Sequence[int]], split: Scored
) -> dict[str, dict[str, float | None]]:
    """Return each learnt factor's accuracy, and that of guessing its level from the class.

    `usual` has each class's commonest level in training. An axis is also scored as a number.
    """
    levels, labels, axes = _levels(split), split.embedded_labels.numpy(), split.axis_scores()
    return {
        f.name: {
            "readout": agreement(f.read(split.embeddings[:, span].numpy()), levels[f.name]),
            "label_only": agreement(np.array(usual[f.name])[labels], levels[f.name]),
            "missing": int((levels[f.name] < 0).sum()),
            **axes.get(f.name, {}),
        }
        for f, span in spans(split.factors)
        if f.extremeness is None
    }


def _levels(split: Scored) -> dict[str, np.ndarray]:
    codes = np.empty(0) if split.codes is None else split.codes.numpy()
    return {factor.name: factor.read(codes[:, span]) for factor, span in spans(split.factors)}


def factor_figures(
    model: Model, usual: Mapping[str, Sequence[int]], train: Scored, test: Scored
) -> dict[str, dict[str, Any]]:
    """Each factor's share of the evidence, readout, leakage and response on the test clips."""
    network, description = model
    shares = _shares(model, test.embeddings)
    if description.measures:  # measured factors are exact, so need no such scores
        return {name: {"share": share} for name, share in shares.items()}
    seen, free = (network.class_part(split.embeddings).numpy() for split in (train, test))
    trained, tested = _levels(train), _levels(test)
    clips, backend = test.clips[:: -(-len(test.clips) // _RESPONSE_CLIPS)], TorchBackend(network)
    moves = response(
        lambda wav: backend.encode_waveform([wav]).embeddings[0],
        (c.load()[: _RESPONSE_SECONDS * SAMPLE_RATE] for c in clips),
        description.factors,
    )
    return {
        name: {
            **figures,
            "share": shares[name],
            "leakage": agreement(probe(seen, trained[name], free), tested[name]),
            "response": moves[name],
            "validation_readout": description.validation_readout.get(name, {}).get("readout"),
        }
        for name, figures in readouts(usual, test).items()
    }


def named_part(model: Model, embeddings: Tensor, labels: Tensor) -> dict[str, float]:
    """The named dimensions alone: their accuracy, how often they give the model's answer, and
    their share of the evidence."""
    weight = model.network.head.calibrated_weight.detach().cpu()
    count = model.network.architecture.factor_dim
    named, whole = ((embeddings[:, :n] @ weight[:, :n].T).argmax(dim=1) for n in (count, None))
    return {
        "named_only": (named == labels).double().mean().item(),
        "agreement": (named == whole).double().mean().item(),
        "named_share": min(1.0, sum(_shares(model, embeddings).values())),
    }


def _shares(model: Model, embeddings: Tensor) -> dict[str, float]:
    weight = model.network.head.calibrated_weight.detach().cpu()
    rows = [dimension_shares(relevance(part, weight)) for part in embeddings.split(64)]
    shares = torch.cat(rows).mean(dim=0)
    return {f.name: shares[span].sum().item() for f, span in spans(model.description.factors)}


def class_profile(values: np.ndarray, labels: np.ndarray, classes: int) -> list[list[float] | None]:
    """Each class's 10th, 50th and 90th percentiles, or None if most of its clips have no value."""
    profile: list[list[float] | None] = []
    for label in range(classes):
        in_class = values[labels == label]
        known = in_class[np.isfinite(in_class)]
        usual = 2 * len(known) > len(in_class)
        profile.append(np.quantile(known, [0.1, 0.5, 0.9]).round(4).tolist() if usual else None)
    return profile


def agreement(guessed: np.ndarray, levels: np.ndarray) -> float | None:
    """How often the guess is the measured level, among the clips that have one.

    None if they all have the same level, since a constant guess would then get 0% or 100%.
    """
    known = levels >= 0
    return float((guessed == levels)[known].mean()) if len(set(levels[known])) > 1 else None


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
    embed: Callable[[np.ndarray], np.ndarray], wavs: Iterable[np.ndarray], factors: Sequence[Factor]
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
    moves: dict[str, dict[str, float]] = {factor.name: {} for factor, _ in spans(factors)}
    for factor, span in spans(factors):
        for index, change in enumerate(CHANGES):
            lowered, raised = (factor.read(pairs[:, index, side, span]) for side in (0, 1))
            move = raised != lowered if factor.cuts is None else raised - lowered
            moves[factor.name][change] = float(move.mean())
    return moves
