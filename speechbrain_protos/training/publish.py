"""Write a finished run's model, report and scores."""

import logging
import statistics
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from speechbrain_protos.inference.robustness import robustness
from speechbrain_protos.losses import PrototypeLoss
from speechbrain_protos.model.backend import TorchBackend
from speechbrain_protos.model.description import Description, RidgeSpec
from speechbrain_protos.model.folder import Model, save_model
from speechbrain_protos.model.stored_sums import ModelSums
from speechbrain_protos.reporting.card import model_card
from speechbrain_protos.reporting.results import write_doubts, write_predictions, write_results
from speechbrain_protos.reporting.run_report import summary, write_report
from speechbrain_protos.reporting.sections import in_words
from speechbrain_protos.runtime.predictor import Predictor
from speechbrain_protos.runtime.spec import Rejection
from speechbrain_protos.scoring import readout
from speechbrain_protos.training.label_doubts import rank_labels
from speechbrain_protos.training.own_forward import NO_MODEL
from speechbrain_protos.training.rejection import OpenSet
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.trained import Trained

logger = logging.getLogger(__name__)

_WHOLE_SECONDS = 30.0


@torch.no_grad()
def publish(run: Run, trained: Trained) -> dict[str, Any]:
    """Write the run's outputs. `results.json` comes last, so it marks a finished run."""
    settings, folder = run.settings, run.settings.output_folder
    model = Model(trained.network.eval(), _describe(run, trained))
    details = _details(run, trained, model)
    write_predictions(folder, trained.test)
    open_set = OpenSet(run, trained)
    detector_sums = open_set.fit_detector(model.description)
    model.description.rejection = open_set.fit_rejection()
    doubted = []
    if not run.data.multi_label:
        details["robustness"] = robustness(
            Predictor(model.description, TorchBackend(model.network)), trained.test.clips
        )
        doubts = rank_labels(run.data, run.splits, partial(_vectors, trained, open_set.vectors))
        write_doubts(folder, doubts)
        doubted = [doubt for doubt in doubts if doubt.is_doubted]
        details["labels_to_check"] = {"count": len(doubts), "doubted": len(doubted)}
    results = _results(run, trained, details)
    # Keep a local path to the encoder's weights out of a model that may be shared.
    source = settings.encoder_source if model.network.encoder.pretrained else None
    base_model = source if source and not Path(source).exists() else None
    card = model_card(model.description, results, base_model, settings.keep_sums)
    sums = ModelSums(trained.ridge[0] if trained.ridge else None, detector_sums)
    save_model(folder / "model", model, card, sums, settings.keep_sums)
    write_report(folder, model, results, trained.train, trained.test, run.factors.joint, doubted)
    write_results(folder, results)
    logger.info("%s", summary(folder, results))
    return results


@torch.no_grad()
def write_scores(run: Run, trained: Trained) -> dict[str, Any]:
    """Write only what a comparison reads."""
    model = Model(trained.network.eval(), _describe(run, trained))
    results = _results(run, trained, _details(run, trained, model))
    write_predictions(run.settings.output_folder, trained.test, for_comparing=True)
    write_results(run.settings.output_folder, results)
    return results


def publish_without_model(run: Run, trained: Trained) -> dict[str, Any]:
    """Write the scores of a Brain whose answers the network alone would not give."""
    results = write_scores(run, trained)
    logger.warning(NO_MODEL)
    logger.info("%s", "\n".join(in_words(results)))
    return results


def _describe(run: Run, trained: Trained) -> Description:
    network, clips, valid, factors = trained.network, run.data.clips, trained.valid, run.factors
    typical = statistics.median(run.segments[index].seconds for index in run.splits.train)
    ridge = None
    if trained.ridge:
        how = run.settings.model_dump(include={"balance", "find_sound"})
        how["balance"] &= not run.data.multi_label
        views = run.num_views if trained.examples.views else 0
        ridge = RidgeSpec(
            penalty=trained.ridge[1], views=views, seed=run.settings.split_seed, **how
        )
    loss, objective = run.settings.compute_cost, run.settings.objective
    if loss is not None and type(loss) is not PrototypeLoss:  # that is a built-in objective
        objective = getattr(loss, "__name__", type(loss).__name__)
    return Description(
        labels=run.data.names,
        objective=objective,
        architecture=network.architecture,
        prototypes=trained.prototypes,
        own_scale=run.plan.multiplier(run.shape) if run.plan.has_own_codebook else None,
        # `predict` then leaves every clip of the corpus untrimmed, as the run did.
        whole_seconds=max(_WHOLE_SECONDS, max(clip.seconds for clip in clips) + 0.1),
        window_seconds=max(0.5, round(typical, 1)),
        input_policy=run.input_policy,
        rejection=Rejection(),
        thresholds=run.thresholds,
        ridge=ridge,
        factors=factors.factors,
        measured_factors=factors.built_in,
        profiles=factors.profiles,
        fit_pitch_range=run.settings.fit_pitch_range,
        pitch_ceiling=run.settings.pitch_ceiling,
        validation_readout=readout.readouts(factors.usual, valid) if valid else {},
    )


def _vectors(trained: Trained, known: Mapping[int, Tensor], indices: list[int]) -> Tensor:
    """Return each clip's encoder vector. Those that are `known` are not computed again."""
    vectors = {index: known[index] for index in indices if index in known}
    loader = trained.examples.loader([index for index in indices if index not in known])
    for part, batch in zip(loader.sampler, loader, strict=True):
        embedded = trained.network.encoder.embed(*batch.encoder_inputs[0]).cpu()
        vectors.update(zip(part, embedded, strict=True))
    return torch.stack([vectors[index] for index in indices]).float()


def _results(run: Run, trained: Trained, details: dict[str, Any]) -> dict[str, Any]:
    network = trained.network
    fixed = network.class_part(network.prototypes.cpu()) if trained.prototypes == "fixed" else None
    results = run.results(trained.test, trained.valid, fixed, **details)
    added = {k: v for k, v in trained.test_stats.items() if k not in results["test"]}
    if added:
        results["test_stage"] = added
    return results


def _details(run: Run, trained: Trained, model: Model) -> dict[str, Any]:
    """What `results.json` says of the model and its training."""
    network, description = model
    results = {
        "objective": description.objective,
        "encoder": network.architecture.encoder.name,
        "tiny": run.settings.tiny,
        "seed": run.settings.seed,
        "epoch": trained.epoch,
        "train_accuracy": trained.train.correct.double().mean().item(),
    }
    if description.has_factors:
        figures = readout.factor_figures(model, run.factors.usual, trained.train, trained.test)
        missing = run.factors.missing
        results["factors"] = {n: row | {"missing": missing[n]} for n, row in figures.items()}
        results["explanation"] = readout.named_part(
            model, trained.test.embeddings, trained.test.labels
        )
    return results | {"history": trained.history}
