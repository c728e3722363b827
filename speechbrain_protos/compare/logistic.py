"""An outside baseline: scikit-learn's logistic regression on the same frozen features."""

from dataclasses import replace

import torch
from torch.nn.functional import linear

from speechbrain_protos.model.ridge import mean_and_std
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.training.fit import Fit, fit_of, scored
from speechbrain_protos.training.run import Run


def fit_logistic(run: Run) -> Fit:
    """Fit on a run's features and their views. It has answers, and no model."""
    vectors = run.vectors()
    (train, valid, test) = run.splits
    rows = torch.cat([vectors.to_fit(index) for index in train])
    labels = run.data.labels[train].repeat_interleave(len(rows) // len(train), dim=0)
    mean, std = mean_and_std(rows)
    options = {"max_iter": 1_000, "class_weight": "balanced" if run.settings.balance else None}
    solution = run.task.for_classes().fit_logistic(
        ((rows - mean) / std).numpy(), labels.numpy(), **options
    )
    weight = torch.tensor(solution[:, :-1]).float()
    bias = torch.tensor(solution[:, -1]).float()

    def answers(indices: list[int]) -> Answers:
        inputs = (vectors.plain(indices) - mean) / std
        return replace(scored(run, indices, inputs, linear(inputs, weight, bias)), factors=())

    return fit_of(run, None, answers(valid) if valid else None, answers(test), objective="logistic")
