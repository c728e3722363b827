"""An outside baseline: scikit-learn's logistic regression on the same frozen features."""

from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import pad
from torch.nn.utils import skip_init

from speechbrain_protos.data.examples import Examples
from speechbrain_protos.reporting.results import write_predictions, write_results
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.scoring import Scorer, results_of


def fit_logistic(run: Run, examples: Examples) -> None:
    """Fit on a run's features and views, and write `predictions.csv` and `results.json`."""
    data, splits, folder = run.data, run.splits, run.settings.output_folder

    def features(indices: list[int]) -> np.ndarray:
        return torch.cat([examples.vectors(index) for index in indices]).numpy()

    weights = "balanced" if run.settings.balance else None
    regression = LogisticRegression(max_iter=1000, class_weight=weights)
    if data.multi_label:
        regression = MultiOutputClassifier(regression)  # one for each class
    model, rows = make_pipeline(StandardScaler(), regression), features(splits.train)
    copies = len(rows) // len(splits.train)
    model.fit(rows, data.labels[splits.train].numpy().repeat(copies, axis=0))

    def vectors(indices: list[int]) -> torch.Tensor:
        return torch.from_numpy(model[0].transform(features(indices))).float()

    head, valid = _as_layer(model[-1], len(data.names)), None
    scorer = Scorer(run)
    if splits.valid:
        scorer.fit_thresholds(splits.valid, vectors(splits.valid), head)
        valid = scorer.scored(splits.valid, vectors(splits.valid), head)
    test = scorer.scored(splits.test, vectors(splits.test), head)
    write_predictions(folder, test, for_comparing=True)
    write_results(folder, results_of(run, test, valid, None, objective="logistic"))


def _as_layer(regression: Any, num_classes: int) -> torch.nn.Linear:
    parts = getattr(regression, "estimators_", [regression])
    rows = torch.tensor(np.vstack([np.c_[part.coef_, part.intercept_] for part in parts]))
    rows = pad(rows, (0, 0, num_classes - len(rows), 0))  # of two classes, it scores the second
    layer = skip_init(torch.nn.Linear, rows.shape[1] - 1, num_classes)
    layer.load_state_dict({"weight": rows[:, :-1], "bias": rows[:, -1]})
    return layer
