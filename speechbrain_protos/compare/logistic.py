"""An outside baseline: scikit-learn's logistic regression on the same frozen features."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from speechbrain_protos.data.batches import Examples
from speechbrain_protos.reporting.results import write_predictions, write_results
from speechbrain_protos.scoring.multi_label import MultiLabelScored, fit_thresholds
from speechbrain_protos.scoring.scored import Scored
from speechbrain_protos.training.run import Run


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

    def probabilities(indices: list[int]) -> torch.Tensor:
        answers = torch.from_numpy(np.array(model.predict_proba(features(indices))))
        return answers[:, :, 1].T if data.multi_label else answers

    thresholds = run.thresholds
    if thresholds and splits.valid:
        thresholds = fit_thresholds(probabilities(splits.valid), data.labels[splits.valid])

    def scored(indices: list[int]) -> Scored:
        vectors = torch.from_numpy(model[0].transform(features(indices)))
        clips = [data.clips[index] for index in indices]
        fields = {"names": data.names, "clips": clips, "labels": data.labels[indices]}
        if thresholds:
            return MultiLabelScored.at_thresholds(
                thresholds, probabilities(indices), embeddings=vectors, **fields
            )
        confidence, guesses = probabilities(indices).max(dim=1)
        return Scored(data.names, clips, data.labels[indices], guesses, confidence, vectors)

    test, valid = scored(splits.test), scored(splits.valid).scores() if splits.valid else None
    write_predictions(folder, test, for_comparing=True)
    audit, counts = data.audit(run.settings, splits), data.counts(run.settings, splits)
    write_results(folder, test.results(None, audit, counts, objective="logistic", valid=valid))
