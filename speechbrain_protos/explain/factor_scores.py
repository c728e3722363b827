"""How much of a model's answers its named factors carry, and whether they hold what they name."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.audio.resampling import resample
from speechbrain_protos.explain.contributions import dimension_shares, relevance
from speechbrain_protos.model.backend import TorchBackend
from speechbrain_protos.model.model import Model
from speechbrain_protos.runtime.factor_coding import Factor, spans
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.scoring.readout import agreement, levels_of, readouts

# Each change is applied downwards and upwards. Resampling changes tempo with pitch.
CHANGES: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "gain": lambda wav, sign: wav * 10 ** (sign * 6 / 20),
    "pitch": lambda wav, sign: resample(wav, round(SAMPLE_RATE * 1.25**sign)),
}
_RESPONSE_CLIPS, _RESPONSE_SECONDS = 24, 10


def factor_figures(
    model: Model, usual: Mapping[str, Sequence[int]], train: Answers, test: Answers
) -> dict[str, dict[str, Any]]:
    """Each factor's share of the evidence, readout, leakage and response on the test clips."""
    network, description = model.network, model.description
    shares = _shares(model, test.embeddings)
    if description.measures:  # measured factors are exact, so need no such scores
        return {name: {"share": share} for name, share in shares.items()}
    seen, free = (network.class_part(split.embeddings).numpy() for split in (train, test))
    trained, tested = levels_of(train), levels_of(test)
    clips = test.clips[:: -(-len(test.clips) // _RESPONSE_CLIPS)]
    backend = TorchBackend(network)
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


def named_part(model: Model, test: Answers) -> dict[str, float]:
    """The named dimensions alone: their accuracy, how often they give the model's answer, and
    their share of the evidence."""
    weight = model.network.head.calibrated_weight.detach().cpu()
    count = model.network.architecture.factor_dim
    task, embeddings = model.task, test.embeddings
    logits = (embeddings[:, :n] @ weight[:, :n].T for n in (count, None))
    named, whole = (task.kept(task.probabilities(part)).numpy() for part in logits)
    return {
        "named_only": float(task.for_classes().is_right(test.labels, named).mean()),
        "agreement": float(
            task.for_classes().is_right(task.for_classes().guesses(whole), named).mean()
        ),
        "named_share": min(1.0, sum(_shares(model, embeddings).values())),
    }


def _shares(model: Model, embeddings: Tensor) -> dict[str, float]:
    weight = model.network.head.calibrated_weight.detach().cpu()
    rows = [dimension_shares(model.task, relevance(part, weight)) for part in embeddings.split(64)]
    shares = torch.cat(rows).mean(dim=0)
    return {f.name: shares[span].sum().item() for f, span in spans(model.description.factors)}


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
