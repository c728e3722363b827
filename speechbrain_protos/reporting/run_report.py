"""`report.html`: what a run learnt, and where it goes wrong."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from speechbrain_protos.analysis.answers import Split
from speechbrain_protos.analysis.contributions import centred, dimension_shares, relevance
from speechbrain_protos.analysis.metrics import class_means
from speechbrain_protos.corpora import Clip
from speechbrain_protos.factors.coding import dimension_names
from speechbrain_protos.factors.measures import UNITS
from speechbrain_protos.model.description import Description
from speechbrain_protos.model.folder import Model
from speechbrain_protos.model.heads import LinearHead, MetricHead
from speechbrain_protos.reporting import plots, sections
from speechbrain_protos.reporting.page import Page, Player, percent

_UNUSED_SHARE = 0.01


def write_report(
    folder: Path,
    model: Model,
    results: dict[str, Any],
    train: Split,
    test: Split,
    joint: Mapping[str, np.ndarray],
    doubted: Sequence[tuple[Clip, str]],
) -> None:
    data, shape, answers = results["data"], model.description.architecture, test.answers(model)
    fold = "" if data["test_fold"] is None else f" (fold {data['test_fold']})"
    ending = f"epoch {results['epoch']}" if results["history"] else "solved in closed form"
    page = Page(
        data["name"],
        f"Objective {results['objective']}, {'frozen ' * shape.encoder.frozen}{shape.encoder.name} "
        f"encoder, k = {shape.dim}, {ending}. {data['train']} training, "
        f"{data['valid']} validation and {data['test']} test clips{fold}.",
    )
    sections.scores(page, results)
    sections.classes(page, answers)
    sections.confusion(page, answers)
    sections.robustness(page, results["robustness"])
    if results["history"]:
        page.section("Learning curves")
        page.figure(plots.learning_curves(results["history"]), "Learning curves")
    if isinstance(head := model.network.head, MetricHead):
        _learnt_metric(page, head, model.description.labels, train, test)
    elif shape.dim > shape.factor_dim:
        _embeddings(page, model, test)
    if model.description.factors:
        _factors(page, model.description, results["factors"], joint)
        _relevance(page, model, test)
    sections.mistakes(page, answers)
    sections.doubts(page, doubted)
    page.write(folder / "report.html")


def _embeddings(page: Page, model: Model, test: Split) -> None:
    network, description = model
    stars = "the prototypes" if description.prototypes == "fixed" else "the training clips' means"
    page.section(
        "Embeddings around their prototypes" if description.prototypes == "fixed" else "Embeddings",
        f"Test clips, coloured by true class, in the linear view that puts {stars} (stars) on a "
        "circle. The view flattens distances, so the true ones are beside it.",
    )
    figure = plots.around_prototypes(
        network.class_part(test.embeddings).numpy(),
        test.labels.numpy(),
        network.class_part(network.prototypes).numpy(force=True),
        network.distances(test.embeddings.to(network.prototypes.device)).numpy(force=True),
        description.labels,
    )
    page.figure(figure, "Embeddings and prototypes")
    if description.rejection.problem:
        page.warn(f"This model cannot answer 'unknown': {description.rejection.problem}.")


def _learnt_metric(
    page: Page, head: MetricHead, names: list[str], train: Split, test: Split
) -> None:
    matrix = head.relevance_matrix().numpy(force=True)
    page.section(
        "The learnt metric",
        "Each prototype has a relevance matrix; this is their mean." if matrix.ndim == 3 else "",
    )
    matrix = matrix.mean(axis=0) if matrix.ndim == 3 else matrix
    titles = ("embedding dimension", "embedding dimension")
    figure = plots.heat_maps({"relevance matrix": (matrix, [])}, [""] * len(matrix), ".2f", titles)
    page.figure(figure, "The relevance matrix")
    prototypes = head.prototypes.numpy(force=True)
    figure = plots.leading_directions(
        matrix, test.embeddings.numpy(), test.labels.numpy(), prototypes, names
    )
    page.figure(figure, "Eigenvalues, and the test clips on the two leading directions")

    page.section("The training clip nearest each prototype")
    distances, nearest = head.distances(train.embeddings.to(head.q.device)).min(dim=0)
    rows, each = [], head.counts[0]
    for index, row in enumerate(nearest.tolist()[: plots.MOST_NAMES]):
        clip = train.clips[row]
        prototype = f"{names[index // each]} {index % each + 1}"
        rows.append(
            [
                prototype,
                Player.of(clip),
                clip.label,
                f"{distances[index].sqrt():.3g}",
                clip.path.name,
            ]
        )
    page.table(["prototype", "listen", "its label", "distance", "file"], rows)


def _factors(
    page: Page, description: Description, figures: dict[str, Any], joint: Mapping[str, np.ndarray]
) -> None:
    page.section(
        "Can the explanations be trusted?",
        "Readout is how often a factor's own dimensions give its measured level on the test "
        "clips; it should beat a guess from the class alone. Leakage is how often a linear probe "
        "reads the level from the free dimensions. Response is how many levels the reading rises "
        "when a clip goes from −6 to +6 dB, or from 0.8 to 1.25 times its pitch: only the factors "
        "that really change should move.",
    )
    page.table(
        ["factor", "readout", "from the class alone", "leakage", "response to gain",
         "response to pitch", "clips not measured"],
        [
            [name, *(percent(row[key], 0) for key in ("readout", "label_only", "leakage")),
             *(f"{move:+.2f}" for move in row["response"].values()), row["missing"]]
            for name, row in figures.items()
        ],
    )  # fmt: skip
    cuts = [
        f"{f.name} at {', '.join(f'{cut:.3g}' for cut in f.cuts)} "
        f"{UNITS[f.name] if f.name in description.measured_factors else ''}".strip()
        for f in description.factors
        if f.cuts
    ]
    page.section(
        "Classes and levels",
        "The joint probability of class and level in the training split."
        + (f" Levels are cut there: {'; '.join(cuts)}." if cuts else ""),
    )
    tables = {f.name: (joint[f.name], f.levels) for f in description.factors}
    page.figure(plots.heat_maps(tables, description.labels), "Joint probability of class and level")


def _relevance(page: Page, model: Model, test: Split) -> None:
    network, description = model
    names, shape = description.labels, network.architecture
    assert isinstance(network.head, LinearHead)
    weight = network.head.calibrated_weight.detach().cpu()
    # Γ is linear in the embedding, so the mean embedding gives the mean relevance.
    means = class_means(test.embeddings, test.labels, len(names))
    own = (means * centred(weight.T).T).T.numpy()
    shares = dimension_shares(relevance(test.embeddings[:2_000], weight)).mean(dim=0)
    rows = dimension_names(description.factors, shape.dim)
    unused = [rows[j] for j in range(shape.factor_dim, shape.dim) if shares[j] < _UNUSED_SHARE]
    page.section(
        "Average relevance for each class",
        "What each dimension adds to the true class's logit, against the mean over classes, "
        f"averaged over that class's test clips. The named factors carry "
        f"{shares[: shape.factor_dim].sum():.0%} of the evidence. Free dimensions that go unused "
        f"(under {_UNUSED_SHARE:.0%} each): {', '.join(unused) or 'none'}.",
    )
    page.figure(plots.heat_maps({"": (own, names)}, rows), "Average relevance for each class")
