"""A fit's `report.html`, and its scores in words. A part appears if the fit has what it needs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch.nn.functional import normalize

from speechbrain_protos.audit import cautions
from speechbrain_protos.audit.label_scores import LabelScore, label_scores_section
from speechbrain_protos.audit.robustness import robustness_section
from speechbrain_protos.explain.factor_sections import (
    describe_named_accuracy,
    factor_sections,
    readout_section,
)
from speechbrain_protos.reporting import sections
from speechbrain_protos.reporting.layout_sections import (
    axes_section,
    groups_section,
    layout_in_words,
)
from speechbrain_protos.reporting.page import Page
from speechbrain_protos.reporting.results import task_in
from speechbrain_protos.reporting.target_sections import target_sections, targets_in_words
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.training.fit import Fit

_NOTABLE_GAP = 0.1  # mention a score that is this far below the overall one
_MAX_CLASSES_DRAWN = 1_000


def write_report(
    folder: Path, fit: Fit, results: dict[str, Any], label_scores: Sequence[LabelScore]
) -> None:
    assert fit.test
    page = Page(fit.title, fit.subtitle)
    test = fit.test.scorable()
    page.lead = " ".join(cautions.guessing_in_words(results))
    sections.scores(page, results)
    cautions.beside_the_score(page, results)
    if test.task.has_classes:
        _class_sections(page, folder, fit, test, results, label_scores)
    else:
        target_sections(page, results, test)
        sections.training(page, results)
    for heading, lines in fit.notes.items():
        page.section(heading)
        for line in lines:
            page.text(line)
    page.write(folder / "report.html")


def _class_sections(
    page: Page,
    folder: Path,
    fit: Fit,
    test: Answers,
    results: dict[str, Any],
    label_scores: Sequence[LabelScore],
) -> None:
    model = fit.model
    sections.classes(page, results)
    sections.confusion(page, test)
    sections.columns(page, results)
    axes_section(page, results.get("axes", {}), test)
    groups_section(page, test)
    if "explanation" in results and model and fit.run and fit.train:
        factor_sections(page, model, results, fit.train, test, fit.run.fitted.joint, folder)
    elif "factors" in results:
        readout_section(page, results["factors"])
    if "robustness" in results:
        robustness_section(page, results)
    sections.training(page, results)
    _embeddings(page, fit, test)
    sections.mistakes(page, test)
    if label_scores:
        label_scores_section(page, label_scores)


def _embeddings(page: Page, fit: Fit, test: Answers) -> None:
    model = fit.model
    centres = fit.prototypes
    stars = "the prototypes"
    if model and model.network.head.has_prototypes:
        if fit.train:
            sections.learnt_metric(page, model.network, fit.train, test)
        return
    if centres is None:
        named = sum(factor.width for factor in test.factors)
        centres = (fit.train or test).class_means()[:, named:]
        stars = "the classes' means"
    if fit.pulls_directions:
        points = normalize(test.embeddings[:, -centres.shape[1] :])
        test = replace(test, embeddings=points)
        centres = normalize(centres)
    if centres.shape[1] and len(centres) <= _MAX_CLASSES_DRAWN:
        unit = model and model.description.own_scale  # a user's own rows are shown as given
        sections.embeddings(page, test, centres, stars, unit or 1.0)
    if fit.run and model and model.description.rejection.problem:
        page.warn(f"This model cannot answer 'unknown': {model.description.rejection.problem}.")


def summary(results: dict[str, Any]) -> list[str]:
    """What was learnt, how far to trust it, and what to try next."""
    task = task_in(results)
    lines = [
        *cautions.guessing_in_words(results),
        " ".join([sections.in_words(results), *cautions.uncertainty_in_words(results)]),
        *cautions.pairing_in_words(results),
        *cautions.cautions(results),
        *sections.untested_in_words(results),
    ]
    lines += _weakest_class(results) if task.has_classes else targets_in_words(results)
    lines += layout_in_words(results)
    if "explanation" in results:
        lines.append(describe_named_accuracy(results))
    changed = results.get("robustness", {}).get(task.main, {})
    worst = min(changed, key=changed.__getitem__, default=None)
    if worst and changed[worst] < changed["unchanged"] - _NOTABLE_GAP:
        lines.append(
            f"The hardest change is {worst}: a sample of the test clips falls from "
            f"{changed['unchanged']:.0%} to {changed[worst]:.0%}."
        )
    return [*lines, *(f"Try:    {line}" for line in results["advice"])]


def _weakest_class(results: dict[str, Any]) -> list[str]:
    task = task_in(results).for_classes()
    key, words = next(iter(task.class_words.items()))
    rows = results["classes"].items()
    by_class = {name: row[key] for name, row in rows if row["count"] and row[key] is not None}
    worst = min(by_class, key=by_class.__getitem__, default=None)
    if worst and by_class[worst] < results["test"][task.main] - _NOTABLE_GAP:
        return [f"The weakest class is {worst}, whose {words} is {by_class[worst]:.0%}."]
    return []
