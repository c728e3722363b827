"""Score a model on verification trials."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speechbrain_protos.corpora.trials import Trial, as_arrays, clips_named, read_trials
from speechbrain_protos.errors import some
from speechbrain_protos.runtime.predictor import Predictor
from speechbrain_protos.scoring.metrics import verification_scores
from speechbrain_protos.scoring.predictions import predictions_of

logger = logging.getLogger(__name__)

TRAINED_ON_TRIALS = "The model was trained on some of the trials' files, so its EER is too low."


class Verification(NamedTuple):
    results: dict[str, Any]
    trials: list[Trial]
    scores: np.ndarray


def score_trials(predictor: Predictor, path: Path, root: Path | None) -> Verification:
    """Score trials by the cosine between embeddings. Each file is embedded once."""
    trials = read_trials(path)
    root = root or path.parent
    names, first, second, same = as_arrays(trials)
    files = clips_named(names, root)
    embeddings = []
    warned = defaultdict(list)
    answers = predictions_of(predictor, files)
    for name, answer in zip(names, answers, strict=True):
        embeddings.append(answer.embedding)
        if answer.warning:
            warned[answer.warning].append(name)
    for warning, culprits in warned.items():
        logger.warning("The trials of %s mean little: %s.", some(culprits, 20), warning)
    is_trained = bool(predictor.spec.trained_on and predictor.spec.trained_on.recognised(files))
    if is_trained:
        logger.warning(TRAINED_ON_TRIALS)
    vectors = np.stack(embeddings)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    scores = np.array([vectors[a] @ vectors[b] for a, b in zip(first, second, strict=True)])
    figures = verification_scores(same, scores) | {"files": len(files), "trained_on": is_trained}
    return Verification({"trials": figures}, trials, scores)
