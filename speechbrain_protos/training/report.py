"""`report.html`: what a run learnt, and where it goes wrong."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from speechbrain_protos.analysis import plots
from speechbrain_protos.analysis.contributions import centred, dimension_shares, relevance
from speechbrain_protos.analysis.metrics import class_means
from speechbrain_protos.analysis.page import Page, Player, percent
from speechbrain_protos.corpora import Clip
from speechbrain_protos.factors.coding import dimension_names
from speechbrain_protos.factors.measures import UNITS
from speechbrain_protos.inference.description import Description
from speechbrain_protos.lvq import LVQHead
from speechbrain_protos.training.trained import Trained

_MISTAKES = 12
_UNUSED_SHARE = 0.01


def write_report(
    trained: Trained, results: dict[str, Any], description: Description, path: Path
) -> None:
    data, encoder = results["data"], description.architecture.encoder
    fold = "" if data["test_fold"] is None else f" (fold {data['test_fold']})"
    page = Page(
        data["name"],
        f"Objective {description.objective}, {'frozen ' * encoder.frozen}{encoder.name} encoder, "
        f"k = {description.architecture.dim}, epoch {trained.epoch}. {data['train']} training, "
        f"{data['valid']} validation and {data['test']} test clips{fold}.",
    )
    _scores(page, trained, results)
    page.section("Learning curves")
    page.figure(plots.learning_curves(trained.history), "Learning curves")
    _confusion(page, trained)
    if isinstance(trained.network.head, LVQHead):
        _learnt_prototypes(page, trained, trained.network.head)
    elif trained.network.architecture.dim > trained.network.architecture.factor_dim:
        _embeddings(page, trained, description)
    if trained.factors:
        _factors(page, trained, results["factors"])
        _relevance(page, trained)
    _mistakes(page, trained)
    page.write(path)


def _scores(page: Page, trained: Trained, results: dict[str, Any]) -> None:
    test, valid = results["test"], results["valid"]
    page.headline(
        {
            "test accuracy": percent(test["accuracy"]),
            "unweighted average recall": percent(test["uar"]),
            "calibration error": percent(test["calibration_error"]),
            **({"validation accuracy": percent(valid["accuracy"])} if valid else {}),
        }
    )
    if trained.settings.tiny:
        page.text(
            "The encoder is tiny and started at random: these scores only show that the "
            "pipeline runs.",
            warning=True,
        )
    if skipped := results["data"]["skipped"]:
        page.text(f"{len(skipped)} bad clips were skipped; results.json lists them.", warning=True)


def _confusion(page: Page, trained: Trained) -> None:
    names, test = trained.data.names, trained.test
    truth, guess = test.labels.numpy(), test.logits.argmax(dim=1).numpy()
    errors = np.bincount(truth[truth != guess], minlength=len(names))
    shown = np.sort(np.argsort(-errors, kind="stable")[: plots.MOST_NAMES])
    counts = (truth[:, None] == shown).T.astype(float) @ (guess[:, None] == shown)
    cut = f"The {len(shown)} classes with the most mistakes." if len(shown) < len(names) else ""
    page.section("Confusion matrix", cut)
    labels = [names[index] for index in shown]
    figure = plots.heat_maps({"": (counts, labels)}, labels, ".0f", ("predicted", "true"))
    page.figure(figure, "Confusion matrix of the test clips")


def _embeddings(page: Page, trained: Trained, description: Description) -> None:
    network, test = trained.network, trained.test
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
        trained.data.names,
    )
    page.figure(figure, "Embeddings and prototypes")
    if description.prototypes == "fixed" and description.rejection.problem:
        page.text(f"This model cannot answer 'unknown': {description.rejection.problem}.", True)


def _learnt_prototypes(page: Page, trained: Trained, head: LVQHead) -> None:
    matrix = head.relevance_matrix().numpy(force=True)
    page.section(
        "The learnt metric",
        "Each prototype has a relevance matrix; this is their mean." if matrix.ndim == 3 else "",
    )
    matrix, names = matrix.mean(axis=0) if matrix.ndim == 3 else matrix, trained.data.names
    titles = ("embedding dimension", "embedding dimension")
    figure = plots.heat_maps({"relevance matrix": (matrix, [])}, [""] * len(matrix), ".2f", titles)
    page.figure(figure, "The relevance matrix")
    test, prototypes = trained.test, head.prototypes.numpy(force=True)
    figure = plots.leading_directions(
        matrix, test.embeddings.numpy(), test.labels.numpy(), prototypes, names
    )
    page.figure(figure, "Eigenvalues, and the test clips on the two leading directions")

    page.section("The training clip nearest each prototype")
    distances, nearest = head.distances(trained.train.embeddings.to(head.q.device)).min(dim=0)
    rows = []
    for index, row in enumerate(nearest.tolist()[: plots.MOST_NAMES]):
        clip = trained.data.clips[trained.sample[row]]
        prototype = f"{names[index // head.per_class]} {index % head.per_class + 1}"
        rows.append(
            [prototype, _player(clip), clip.label, f"{distances[index].sqrt():.3g}", clip.path.name]
        )
    page.table(["prototype", "listen", "its label", "distance", "file"], rows)


def _factors(page: Page, trained: Trained, figures: dict[str, dict[str, Any]]) -> None:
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
        f"{UNITS[f.name] if f.name in trained.measured_factors else ''}".strip()
        for f in trained.factors
        if f.cuts
    ]
    page.section(
        "Classes and levels",
        "The joint probability of class and level in the training split."
        + (f" Levels are cut there: {'; '.join(cuts)}." if cuts else ""),
    )
    tables = {f.name: (trained.joint_probability(f), f.levels) for f in trained.factors}
    page.figure(plots.heat_maps(tables, trained.data.names), "Joint probability of class and level")


def _relevance(page: Page, trained: Trained) -> None:
    head, test, names = trained.network.head, trained.test, trained.data.names
    assert isinstance(head, nn.Linear)
    shape, weight = trained.network.architecture, head.weight.detach().cpu()
    # Γ is linear in the embedding, so the mean embedding gives the mean relevance.
    means = class_means(test.embeddings, test.labels, len(names))
    own = (means * centred(weight.T).T).T.numpy()
    shares = dimension_shares(relevance(test.embeddings[:2_000], weight)).mean(dim=0)
    rows = dimension_names(trained.factors, shape.dim)
    unused = [rows[j] for j in range(shape.factor_dim, shape.dim) if shares[j] < _UNUSED_SHARE]
    page.section(
        "Average relevance for each class",
        "What each dimension adds to the true class's logit, against the mean over classes, "
        f"averaged over that class's test clips. The named factors carry "
        f"{shares[: shape.factor_dim].sum():.0%} of the evidence. Free dimensions that go unused "
        f"(under {_UNUSED_SHARE:.0%} each): {', '.join(unused) or 'none'}.",
    )
    page.figure(plots.heat_maps({"": (own, names)}, rows), "Average relevance for each class")


def _mistakes(page: Page, trained: Trained) -> None:
    test, names = trained.test, trained.data.names
    confidence, guess = test.logits.softmax(dim=1).max(dim=1)
    wrong = sorted((guess != test.labels).nonzero()[:, 0].tolist(), key=lambda i: -confidence[i])
    if not wrong:
        page.section("Worst mistakes", "There were none on the test clips.")
        return
    page.section("Worst mistakes", f"{len(wrong)} of {len(guess)} test clips; the surest first.")
    rows = []
    for row in wrong[:_MISTAKES]:
        clip = trained.data.clips[trained.splits.test[row]]
        sureness = percent(confidence[row].item(), 0)
        rows.append([_player(clip), clip.label, names[guess[row]], sureness, clip.path.name])
    page.table(["listen", "true", "predicted", "probability", "file"], rows)


def _player(clip: Clip) -> Player:
    return Player.of(clip.path, clip.start, clip.end)
