"""Score a model on verification trials."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speechbrain_protos.corpora.trials import Trial, clips_named, read_trials
from speechbrain_protos.errors import some
from speechbrain_protos.runtime.predictor import Predictor
from speechbrain_protos.scoring.metrics import verification_scores
from speechbrain_protos.scoring.predictions import predictions_of

logger = logging.getLogger(__name__)


class Verification(NamedTuple):
    results: dict[str, Any]
    trials: list[Trial]
    scores: np.ndarray


def score_trials(predictor: Predictor, path: Path, root: Path | None) -> Verification:
    """Score trials by the cosine between embeddings. Each file is embedded once."""
    trials, root = read_trials(path), root or path.parent
    row_of = {name: n for n, name in enumerate(sorted({name for t in trials for name in t[1:]}))}
    files, embeddings, warned = clips_named(row_of, root), [], defaultdict(list)
    answers = predictions_of(predictor, files)
    for name, answer in zip(row_of, answers, strict=True):
        embeddings.append(answer.embedding)
        if answer.warning:
            warned[answer.warning].append(name)
    for warning, names in warned.items():
        logger.warning("The trials of %s mean little: %s.", some(names, 20), warning)
    vectors = np.stack(embeddings)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    scores = np.array([vectors[row_of[t.first]] @ vectors[row_of[t.second]] for t in trials])
    figures = verification_scores(np.array([trial.same for trial in trials]), scores)
    return Verification({"trials": figures | {"files": len(files)}}, trials, scores)
