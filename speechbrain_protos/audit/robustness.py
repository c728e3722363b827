"""A model's score on perturbed copies of its test clips."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from speechbrain_protos.corpora import Clip
from speechbrain_protos.data.perturbations import TEST_PERTURBATIONS
from speechbrain_protos.reporting.page import Page, percent
from speechbrain_protos.reporting.results import task_in
from speechbrain_protos.runtime.predictor import Predictor
from speechbrain_protos.scoring.predictions import answers_of

logger = logging.getLogger(__name__)

MAX_CLIPS, MAX_SECONDS = 60, 120  # of the sample that is perturbed


def robustness(predictor: Predictor, clips: Sequence[Clip]) -> dict[str, Any]:
    """The main score on a small sample of the clips, under each of `TEST_PERTURBATIONS`."""
    sample = _sample(clips)
    task = predictor.task
    logger.info("Testing changed copies of %d clips.", len(sample))
    wavs = [clip.load() for clip in sample]
    draw = np.random.default_rng(0)
    scores = {}
    for name, perturb in tqdm(
        TEST_PERTURBATIONS.items(), "Testing changed clips", disable=None, leave=False
    ):
        changed = predictor.predict_samples(perturb(wav, draw) for wav in wavs)
        answers = answers_of(task, sample, changed)
        scores[name] = task.summary(answers.labels, answers.scores)[task.main]
    return {"count": len(sample), task.main: scores}


def robustness_section(page: Page, results: dict[str, Any]) -> None:
    task = task_in(results)
    figures = results["robustness"]
    words = task.words[task.main]
    page.section(
        "Where does it break?",
        f"The {words} on {figures['count']} of the test clips, changed as another microphone, "
        f"room or line would. One clip is about {100 / figures['count']:.1f} points. Training "
        "views never include the last two changes.",
    )
    page.table(["change", words], [[k, percent(v, 0)] for k, v in figures[task.main].items()])


def _sample(clips: Sequence[Clip]) -> list[Clip]:
    shuffled = [clips[index] for index in np.random.default_rng(0).permutation(len(clips))]
    seconds = np.cumsum([clip.seconds for clip in shuffled])
    within_limit = int(np.searchsorted(seconds, MAX_SECONDS, "right"))
    return shuffled[: max(1, min(within_limit, MAX_CLIPS))]
