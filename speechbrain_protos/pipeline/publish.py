"""`publish`: the one path from any fit to its model, its scores and its report."""

import math
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from speechbrain_protos.audit.advice import advice
from speechbrain_protos.audit.findings import Audit
from speechbrain_protos.audit.label_scores import LabelScore, rank_labels, write_label_scores
from speechbrain_protos.audit.robustness import robustness
from speechbrain_protos.detection.open_set import OpenSet
from speechbrain_protos.explain.factor_scores import factor_figures, named_part
from speechbrain_protos.migrations.results import SCORES
from speechbrain_protos.model.folder import save_model
from speechbrain_protos.model.model import Model
from speechbrain_protos.pipeline.card import model_card
from speechbrain_protos.pipeline.report import write_report
from speechbrain_protos.pipeline.sharing import shared_scores
from speechbrain_protos.reporting.results import write_predictions, write_results
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.training.fit import Fit


@torch.no_grad()
def publish(
    fit: Fit,
    audit: Audit,
    folder: Path | None = None,
    model_folder: Path | None = None,
    *,
    keep_sums: bool = False,
    scores_only: bool = False,
) -> dict[str, Any]:
    """Write whatever has a folder, and return the content of `results.json`.

    The model is saved before anything that it can do without, and again once that is fitted.
    `results.json` comes last, so it marks a finished run.
    """
    results = _scores(fit, audit)

    def save() -> None:
        if fit.model and model_folder:
            card = model_card(fit, results and shared_scores(results), keep_sums)
            save_model(model_folder, fit.model, card, keep_sums)

    save()
    if not fit.test:
        return results
    if folder:
        write_predictions(folder, fit.test, for_comparing=scores_only or bool(fit.test.ids))
    if fit.model and fit.model.description.has_factors:
        results |= _factor_scores(fit, fit.model, fit.test.scorable())
    label_scores: list[LabelScore] = []
    has_extras = fit.test.task.has_classes and not scores_only
    if fit.run and fit.vectors and folder and has_extras:
        OpenSet(fit).add_to_model()
        save()
        label_scores = rank_labels(fit.vectors, fit.run.splits)
        write_label_scores(folder, label_scores)
        doubted = sum(doubt.is_doubted for doubt in label_scores)
        results["labels_to_check"] = {"count": len(label_scores), "doubted": doubted}
    if fit.predictor and has_extras and not math.isnan(results["test"][fit.test.task.main]):
        network = fit.model and fit.model.network
        with network.encoder.for_augmented_audio(network.device) if network else nullcontext():
            results["robustness"] = robustness(fit.predictor, fit.test.scorable().clips)
    results["advice"] = advice(results)
    if folder:
        if not scores_only:
            write_report(folder, fit, results, label_scores)
        write_results(folder, shared_scores(results), SCORES)
        write_results(folder, results)
    return results


def _scores(fit: Fit, audit: Audit) -> dict[str, Any]:
    if not fit.test:
        return {}
    results = fit.test.results(fit.prototypes)
    about = dict(fit.about)
    results["data"] |= about.pop("data")
    results["valid"] = fit.valid.figures(fit.prototypes) if fit.valid else None
    audit.add_to(results, fit.test.scorable())
    logged = about.pop("test_stage", {})
    own = {name: value for name, value in logged.items() if results["test"].get(name) != value}
    return results | about | ({"test_stage": own} if own else {})


def _factor_scores(fit: Fit, model: Model, test: Answers) -> dict[str, Any]:
    scores: dict[str, Any] = {"explanation": named_part(model, test)}
    if fit.run and fit.train:
        figures = factor_figures(model, fit.run.fitted.usual_levels, fit.train, test)
        scores["factors"] = {n: row | {"missing": fit.run.missing[n]} for n, row in figures.items()}
    return scores
