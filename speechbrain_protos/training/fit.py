"""`Fit`, which is what every way of fitting or scoring a model hands to `publish`."""

import logging
import statistics
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from speechbrain_protos.data.vectors import ClipVectors
from speechbrain_protos.model.measured import MEASURES
from speechbrain_protos.model.model import Model
from speechbrain_protos.runtime.predictor import Predictor
from speechbrain_protos.runtime.trained_on import TrainedOn
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.scoring.readout import readouts
from speechbrain_protos.training.run import Run

logger = logging.getLogger(__name__)


@dataclass
class Fit:
    """A model and its answers. What is absent leaves out the outputs that need it."""

    model: Model | None
    test: Answers | None = None
    valid: Answers | None = None  # by a model that was not fitted on these clips
    train: Answers | None = None  # of the training split, or of a sample of a large one
    prototypes: Tensor | None = None  # the fixed ones, in the embedding's last dimensions
    pulls_directions: bool = False  # the pull may align only directions, so plots normalise
    about: dict[str, Any] = field(default_factory=dict)  # for results.json
    title: str = ""
    subtitle: str = ""
    notes: dict[str, list[str]] = field(default_factory=dict)  # for the page, by their headings
    predictor: Predictor | None = None  # if the test clips can be heard again
    vectors: ClipVectors | None = None  # with `run`, if we read the training clips ourselves
    run: Run | None = None


@torch.no_grad()
def scored(
    run: Run, indices: list[int], embeddings: Tensor, logits: Tensor | None = None
) -> Answers:
    """The answers on some of a run's clips. By default its network classifies the embeddings."""
    task, network = run.task, run.network
    # A part at a time, since there may be many classes.
    own = (network.classify(part.to(network.device)) for part in embeddings.split(1_024))
    parts = own if logits is None else logits.split(1_024)
    return Answers(
        task,
        [run.data.clips[index] for index in indices],
        run.data.labels[indices].numpy(),
        torch.cat([task.kept(task.probabilities(part)).cpu() for part in parts]).numpy(),
        embeddings,
        indices=indices,
        factors=run.fitted.factors,
        codes=run.codes[indices],
    )


def calibrate(run: Run, indices: list[int], embeddings: Tensor) -> None:
    """Fit the network's temperature on these clips, which it was not fitted on."""
    inputs = run.network.head_inputs(embeddings)
    run.network.head.fit_temperature(run.task, inputs, run.data.labels[indices])


def fit_of(
    run: Run,
    train: Answers | None,
    valid: Answers | None,
    test: Answers,
    prototypes: Tensor | None = None,
    **about: Any,
) -> Fit:
    """A run's answers, at thresholds from its held-out clips. `add_model` may follow."""
    task = run.task
    shape = run.network.architecture
    if valid is not None:
        task.fit_thresholds(valid.labels, valid.scores)
    elif task.default_thresholds:
        task.thresholds = task.default_thresholds
        logger.warning("With no validation split, each class's threshold is 0.5.")
    counts = run.data.counts(run.splits)
    about = {
        "objective": run.objective,
        "encoder": shape.encoder.name,
        "tiny": bool(run.hparams.get("tiny")),
        "seed": run.settings.seed,
        "epoch": 0,
        "history": [],
        "data": counts,
        **about,
    }
    if train is not None:
        about[f"train_{task.main}"] = task.summary(train.labels, train.scores)[task.main]

    ending = f"epoch {about['epoch']}" if about["history"] else "solved in closed form"
    encoder = f"{'frozen ' if shape.encoder.frozen else ''}{shape.encoder.name} encoder"
    if shape.encoder.name == MEASURES:
        encoder, ending = "no encoder", "a logistic regression"
    fold = "" if counts["test_fold"] is None else f" (fold {counts['test_fold']})"
    subtitle = (
        f"Objective {about['objective']}, {encoder}, k = {shape.dim}, {ending}. {counts['train']} "
        f"training, {counts['valid']} validation and {len(test.clips)} test clips{fold}."
    )
    fixed = None if prototypes is None else run.network.class_part(prototypes.cpu())
    return Fit(
        None,
        test,
        valid,
        train,
        fixed,
        about=about,
        title=counts["name"],
        subtitle=subtitle,
        run=run,
    )


def add_model(fit: Fit, vectors: ClipVectors, prototypes: Tensor | None, **fields: Any) -> Model:
    """Describe the run's network, which gives the fit's answers. `fields` are a `Description`'s."""
    run = fit.run
    assert run and fit.train
    fit.vectors = vectors
    train, valid, test = ([run.data.clips[index] for index in split] for split in run.splits)
    trained_on = TrainedOn.of(train + valid, test, run.data.test_fold)
    fit.model = Model.of(
        run.network,
        fit.train.class_means() if prototypes is None else prototypes,
        are_fixed=prototypes is not None,
        longest_seconds=max(clip.seconds for clip in run.data.clips),
        typical_seconds=statistics.median(run.segments[i].seconds for i in run.splits.train),
        objective=fit.about["objective"],
        trained_on=trained_on.and_earlier(
            run.initial.description.trained_on if run.initial else None
        ),
        own_scale=run.own_scale,
        input_policy=run.input_policy,
        factors=run.fitted.factors,
        measured_factors=run.built_in,
        profiles=run.fitted.profiles,
        fit_pitch_range=run.space.fit_pitch_range,
        pitch_ceiling=run.space.pitch_ceiling,
        validation_readout=readouts(run.fitted.usual_levels, fit.valid) if fit.valid else {},
        **fields,
    )
    fit.predictor = fit.model.predictor()
    return fit.model
