"""The sections of a run's report that concern its named factors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from speechbrain_protos.explain.contributions import dimension_shares, relevance
from speechbrain_protos.explain.factor_scores import CHANGES
from speechbrain_protos.factors.vocabulary import in_figures
from speechbrain_protos.files import write_text
from speechbrain_protos.model.description import Description
from speechbrain_protos.model.model import Model
from speechbrain_protos.reporting import plots
from speechbrain_protos.reporting.page import Page, Player, percent
from speechbrain_protos.runtime.factor_coding import dimension_names, spans
from speechbrain_protos.scoring.answers import Answers

_UNUSED_SHARE = 0.01
_CLASSES_SHOWN, _CLIPS_SHOWN = 20, 4
_TRAITS = 3  # the factors that are listed for each class
_MAX_LEVEL_TABLES, _MAX_DIMENSIONS = 6, 32


def factor_sections(
    page: Page,
    model: Model,
    results: dict[str, Any],
    train: Answers,
    test: Answers,
    joint: Mapping[str, np.ndarray],
    folder: Path,
) -> None:
    """For learnt factors, the paper's two figures are also written into `folder`."""
    description = model.description
    figures = results["explanation"]
    page.section("How much do the named factors explain?", describe_named_accuracy(results))
    page.headline(
        {
            "accuracy of the named part": percent(figures["named_only"]),
            "it gives the model's answer": percent(figures["agreement"]),
            "its share of the evidence": percent(figures["named_share"]),
        }
    )
    _profiles(page, description, train)
    if not description.measures:
        readout_section(page, results["factors"])
        _write_figure(folder / "figure1_joint_probability.svg", _levels(page, description, joint))
    _relevance(page, model, test)
    if not description.measures and model.network.architecture.dim <= _MAX_DIMENSIONS:
        _write_figure(folder / "figure2_relevance.svg", _relevance_of_clips(page, model, test))


def describe_named_accuracy(results: dict[str, Any]) -> str:
    """Describe how much accuracy the free dimensions add to the named ones."""
    figures = results["explanation"]
    accuracy = results["test"]["accuracy"]
    if figures["named_share"] > 1 - 1e-5:
        return "The named factors give every answer by themselves."
    points = 100 * (accuracy - figures["named_only"])
    gain = f"{'buy' if points > 0 else 'cost'} {abs(points):.1f} points"
    return (
        f"The named factors alone score {figures['named_only']:.1%}, so the free dimensions "
        f"{gain if round(points, 1) else 'buy nothing'}, and overrule them on "
        f"{1 - figures['agreement']:.0%} of the test clips."
    )


def _profiles(page: Page, description: Description, train: Answers) -> None:
    labels = description.labels[:_CLASSES_SHOWN]
    profiles = description.profiles
    factors = [factor for factor in description.factors if factor.name in profiles]
    medians = [
        [span[1] if span else None for span in profiles[f.name][: len(labels)]] for f in factors
    ]
    scores = np.array([f.scores(row) for f, row in zip(factors, medians, strict=True)])
    scores = np.nan_to_num(scores).reshape(-1, len(labels))
    cut = f" These are the first {len(labels)}." if len(labels) < len(description.labels) else ""
    page.section(
        "Each class's profile",
        "The training clip nearest each class's mean over the factors, and where the class stands "
        f"out. A usual range holds the middle 80% of its training clips.{cut}",
    )
    named = train.embeddings[:, : description.architecture.factor_dim]
    cards = []
    members, classes = train.task.memberships(train.labels)
    for number, label in enumerate(labels):
        traits = []
        for row in np.argsort(-abs(scores[:, number]))[:_TRAITS]:
            span = profiles[factors[row].name][number]
            if span:
                words, unit = description.words(factors[row].name)
                traits.append(f"{words} {in_figures(*span[::2], unit=unit)}")
        rows = members[classes == number]
        if len(rows):
            typical = rows[(named[rows] - named[rows].mean(dim=0)).norm(dim=1).argmin()]
            cards.append((label, "; ".join(traits), Player.of(train.clips[int(typical)]), False))
    page.cards(cards)
    if factors:
        page.text(
            "Each class's median, in standard deviations from the mean of all training clips."
        )
        words_of = [description.words(factor.name)[0] for factor in factors]
        page.figure(
            plots.heat_maps({"": (scores, labels)}, words_of, ".1f"), "Each class's profile"
        )


def readout_section(page: Page, figures: dict[str, Any]) -> None:
    text = (
        "Readout is how often a factor's own dimensions give its measured level on the test "
        "clips; it should beat a guess from the class alone."
    )
    columns = {"readout": "readout", "label_only": "from the class alone"}
    changes = []
    if all("response" in row for row in figures.values()):  # a swap can't ask its model again
        columns["leakage"] = "leakage"
        changes = list(CHANGES)
        text += (
            " Leakage is how often a linear probe reads the level from the free dimensions. "
            "Response is how many levels the reading rises when a clip goes from −6 to +6 dB, or "
            "from 0.8 to 1.25 times its pitch: only the factors that really change should move."
        )
    page.section("Do the named dimensions hold their factors?", text)
    page.table(
        ["factor", *columns.values(), *(f"response to {c}" for c in changes), "clips not measured"],
        [
            [name, *(percent(row[key], 0) for key in columns),
             *(f"{row['response'][change]:+.2f}" for change in changes), row["missing"]]
            for name, row in figures.items()
        ],
    )  # fmt: skip


def _levels(page: Page, description: Description, joint: Mapping[str, np.ndarray]) -> bytes:
    factors = [factor for factor, _ in spans(description.factors)][:_MAX_LEVEL_TABLES]
    cuts = [
        f"{f.name} at {', '.join(f'{cut:.3g}' for cut in f.cuts)} "
        f"{description.words(f.name)[1]}".strip()
        for f in factors
        if f.cuts
    ]
    page.section(
        "Classes and levels",
        "The joint probability of class and level in the training split."
        + (f" Levels are cut there: {'; '.join(cuts)}." if cuts else ""),
    )
    tables = {f.name: (joint[f.name], f.levels) for f in factors}
    figure = plots.heat_maps(tables, description.labels)
    page.figure(figure, "Joint probability of class and level")
    return figure


def _relevance_of_clips(page: Page, model: Model, test: Answers) -> bytes:
    network, description = model.network, model.description
    weight = network.head.calibrated_weight.detach().cpu()
    tables = {}
    rows, classes = test.task.memberships(test.labels)
    for label in np.unique(classes)[:_CLIPS_SHOWN]:
        row = rows[classes == label][0]
        matrix = relevance(test.embeddings[row : row + 1], weight)[0]
        probabilities = test.task.probabilities(matrix.sum(dim=0)).tolist()
        columns = [f"{n} {p:.0%}" for n, p in zip(description.labels, probabilities, strict=True)]
        tables[f"truly {description.labels[label]}"] = matrix.numpy(), columns
    page.section(
        "Relevance in single clips",
        "What each dimension adds to each class's logit, in the first test clip of a class. The "
        "columns have the predicted probabilities.",
    )
    figure = plots.heat_maps(
        tables, dimension_names(description.factors, network.architecture.dim), ".1f"
    )
    page.figure(figure, "Relevance in single clips")
    return figure


def _write_figure(path: Path, svg: bytes) -> None:
    write_text(path, svg.decode())


def _relevance(page: Page, model: Model, test: Answers) -> None:
    network, description = model.network, model.description
    names, shape = description.labels, network.architecture
    weight = network.head.calibrated_weight.detach().cpu()
    # Γ is linear in the embedding, so the mean embedding gives the mean relevance.
    means = (test.class_means() * test.task.centred(weight.T).T).T
    rows = dimension_names(description.factors, shape.dim)
    note = ""
    if shape.dim > _MAX_DIMENSIONS or description.measures:
        parts = {description.words(f.name)[0]: span for f, span in spans(description.factors)}
        if shape.dim > shape.factor_dim:
            parts["the free dimensions"] = slice(shape.factor_dim, None)
        means = torch.stack([means[span].sum(dim=0) for span in parts.values()])
        rows = list(parts)
    else:
        shares = dimension_shares(model.task, relevance(test.embeddings[:2_000], weight)).mean(
            dim=0
        )
        unused = [rows[j] for j in range(shape.factor_dim, shape.dim) if shares[j] < _UNUSED_SHARE]
        note = f" Free dimensions with under {_UNUSED_SHARE:.0%} of the evidence: "
        note += f"{', '.join(unused) or 'none'}."
    page.section(
        "Average relevance for each class",
        "What each row adds to the true class's logit, averaged over that class's test clips. "
        f"Where the classes compete, that is against the mean over classes.{note}",
    )
    figure = plots.heat_maps({"": (means.numpy(), names)}, rows)
    page.figure(figure, "Average relevance for each class")
