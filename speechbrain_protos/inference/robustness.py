"""A model's accuracy on perturbed copies of its test clips."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from speechbrain_protos.audio import SAMPLE_RATE, Samples
from speechbrain_protos.corpora import Clip
from speechbrain_protos.data.perturbations import TEST_PERTURBATIONS
from speechbrain_protos.errors import InputError
from speechbrain_protos.runtime.predictor import Predictor

logger = logging.getLogger(__name__)

MAX_CLIPS, MAX_SECONDS = 60, 120  # of the sample that is perturbed


def robustness(predictor: Predictor, clips: Sequence[Clip]) -> dict[str, Any]:
    """The accuracy on a small sample of the clips, under each of `TEST_PERTURBATIONS`."""
    sample = _sample(clips)
    logger.info("Testing changed copies of %d clips.", len(sample))
    wavs = [clip.load() for clip in sample]
    draw = np.random.default_rng(0)
    accuracy = {}
    for name, perturb in tqdm(
        TEST_PERTURBATIONS.items(), "Testing changed clips", disable=None, leave=False
    ):
        changed = (Samples(perturb(wav, draw), SAMPLE_RATE) for wav in wavs)
        correct = 0
        for clip, answer in zip(sample, predictor.predict_all(changed), strict=True):
            if isinstance(answer, InputError):
                raise answer
            correct += answer.likeliest == clip.label
        accuracy[name] = correct / len(sample)
    return {"count": len(sample), "accuracy": accuracy}


def _sample(clips: Sequence[Clip]) -> list[Clip]:
    shuffled = [clips[index] for index in np.random.default_rng(0).permutation(len(clips))]
    seconds = np.cumsum([clip.seconds for clip in shuffled])
    within_limit = int(np.searchsorted(seconds, MAX_SECONDS, "right"))
    return shuffled[: max(1, min(within_limit, MAX_CLIPS))]
