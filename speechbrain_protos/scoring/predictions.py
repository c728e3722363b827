"""A predictor's answers on a corpus's clips, as `predict` would give them."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from tqdm import tqdm

from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.sources import sources_of
from speechbrain_protos.errors import InputError
from speechbrain_protos.runtime.predictor import Prediction, Predictor
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.tasks.base import Task


def predictions_of(predictor: Predictor, clips: Sequence[Clip]) -> Iterator[Prediction]:
    """Unlike `predict_all`, this stops at a bad file."""
    answers = predictor.predict_all(sources_of(clips))
    for answer in tqdm(answers, "Predicting", len(clips), unit="clip", disable=None, leave=False):
        if isinstance(answer, InputError):
            raise answer
        yield answer


def answers_of(
    task: Task, clips: Sequence[Clip], predictions: Iterable[Prediction], max_ood: float = math.inf
) -> Answers:
    """The table of a prediction for each clip. One whose OOD score is higher counts as rejected."""
    scores, embeddings, rejected = [], [], []
    for answer in predictions:
        outputs = answer.probabilities or answer.values
        scores.append(task.kept(torch.tensor(np.array([[*outputs.values()]]))).numpy())
        embeddings.append(answer.embedding)
        rejected.append(answer.rejected or bool(answer.warning) or answer.strangeness > max_ood)
    rows = task.encode(clips), np.vstack(scores), torch.tensor(np.array(embeddings))
    return Answers(task, clips, *rows, rejected=np.array(rejected))
