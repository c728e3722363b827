"""An outside baseline: scikit-learn's logistic regression on the same frozen features."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from speechbrain_protos.data.batches import Examples
from speechbrain_protos.reporting.results import write_predictions, write_results
from speechbrain_protos.scoring.scored import Scored
from speechbrain_protos.training.run import Run


def fit_logistic(run: Run, examples: Examples) -> None:
    """Leave `predictions.csv` and `results.json`, as a trained run does, from the same views."""
    data, splits, folder = run.data, run.splits, run.settings.output_folder

    def features(indices: list[int]) -> np.ndarray:
        return torch.cat([examples.vectors(index) for index in indices]).numpy()

    weights = "balanced" if run.settings.balance else None
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000, class_weight=weights))
    rows = features(splits.train)
    model.fit(rows, data.labels[splits.train].numpy().repeat(len(rows) // len(splits.train)))

    def scored(indices: list[int]) -> Scored:
        confidence, guesses = torch.from_numpy(model.predict_proba(features(indices))).max(dim=1)
        vectors = torch.from_numpy(model[0].transform(features(indices)))
        clips = [data.clips[index] for index in indices]
        return Scored(data.names, clips, data.labels[indices], guesses, confidence, vectors)

    test, valid = scored(splits.test), scored(splits.valid).scores() if splits.valid else None
    write_predictions(folder, test, for_comparing=True)
    audit, counts = data.audit(run.settings, splits), data.counts(run.settings, splits)
    write_results(folder, test.results(None, audit, counts, objective="logistic", valid=valid))
