"""An outside baseline: scikit-learn's logistic regression on the same frozen features."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from speechbrain_protos.analysis.metrics import scores
from speechbrain_protos.files import write_csv, write_json
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.trained import RESULTS_FORMAT, prediction_rows


def fit_logistic(run: Run) -> None:
    """Leave `predictions.csv` and `results.json`, as a trained run does."""
    data, splits, folder = run.data, run.splits, run.settings.output_folder
    cache = data.cache(run.encoder, run.settings)

    def features(indices: list[int]) -> np.ndarray:
        return torch.cat([cache[index] for index in indices]).numpy()

    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    model.fit(features(splits.train), data.labels[splits.train].numpy())
    results: dict[str, object] = {"format": RESULTS_FORMAT, "objective": "logistic", "valid": None}
    for name, indices in (("valid", splits.valid), ("test", splits.test)):
        if indices:
            probabilities = torch.from_numpy(model.predict_proba(features(indices)))
            results[name] = scores(probabilities, data.labels[indices])
    write_csv(folder / "predictions.csv", prediction_rows(data, splits.test, probabilities))
    write_json(folder / "results.json", results)
