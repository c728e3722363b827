"""Write a finished run's model, report and scores."""

import logging
import statistics
from pathlib import Path
from typing import Any

import torch

from speechbrain_protos.inference.robustness import robustness
from speechbrain_protos.model.backend import TorchBackend
from speechbrain_protos.model.description import Description, RidgeSpec
from speechbrain_protos.model.folder import Model, save_model
from speechbrain_protos.model.stored_sums import ModelSums
from speechbrain_protos.reporting.card import model_card
from speechbrain_protos.reporting.results import write_doubts, write_predictions, write_results
from speechbrain_protos.reporting.run_report import (
    summary,
    write_report,
    write_report_without_model,
)
from speechbrain_protos.reporting.sections import in_words
from speechbrain_protos.runtime.predictor import Predictor
from speechbrain_protos.runtime.spec import Rejection
from speechbrain_protos.scoring import readout
from speechbrain_protos.training.label_doubts import rank_labels
from speechbrain_protos.training.rejection import OpenSet
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.scoring import results_of
from speechbrain_protos.training.trained import Trained

logger = logging.getLogger(__name__)

_WHOLE_SECONDS = 30.0
NO_MODEL = (
    "No model is written: the Brain answers differently from its modules alone, and a model folder "
    "would run without its compute_forward and its data pipeline. The scores are the Brain's own. "
    "To get a model, move the extra step into the YAML file's embedding_model or classifier."
)


@torch.no_grad()
def publish(run: Run, trained: Trained) -> dict[str, Any]:
    """Write the run's outputs. `results.json` comes last, so it marks a finished run."""
    folder = run.settings.output_folder
    if not trained.has_model:
        return _publish_without_model(run, trained)
    model = Model(run.network.eval(), _describe(run, trained))
    model.description.detect_by_classifier()  # unless it gets a detector
    # The model is saved before anything that it can do without, and again once that is fitted.
    _save(
        run,
        model,
        _results(run, trained, None),
        ModelSums(trained.ridge and trained.ridge[0], None),
    )
    write_predictions(folder, trained.test)

    open_set, details, doubted = OpenSet(run, trained), {}, []
    sums = ModelSums(trained.ridge and trained.ridge[0], open_set.fit_detector(model.description))
    model.description.rejection = open_set.fit_rejection()
    if not run.data.multi_label:
        predictor = Predictor(model.description, TorchBackend(model.network))
        details["robustness"] = robustness(predictor, trained.test.clips)
        doubts = rank_labels(run.data, run.splits, open_set.vectors_of)
        write_doubts(folder, doubts)
        doubted = [doubt for doubt in doubts if doubt.is_doubted]
        details["labels_to_check"] = {"count": len(doubts), "doubted": len(doubted)}
    results = _results(run, trained, model, **details)
    _save(run, model, results, sums)
    write_report(folder, model, results, trained.train, trained.test, run.factors.joint, doubted)
    write_results(folder, results)
    logger.info("%s", summary(folder, results))
    return results


@torch.no_grad()
def write_scores(run: Run, trained: Trained) -> dict[str, Any]:
    """Write only what a comparison reads."""
    model = Model(run.network.eval(), _describe(run, trained)) if trained.has_model else None
    results = _results(run, trained, model)
    write_predictions(run.settings.output_folder, trained.test, for_comparing=True)
    write_results(run.settings.output_folder, results)
    return results


def _publish_without_model(run: Run, trained: Trained) -> dict[str, Any]:
    folder, results = run.settings.output_folder, _results(run, trained, None)
    write_predictions(folder, trained.test)
    write_report_without_model(folder, results, trained.test, NO_MODEL)
    write_results(folder, results)
    logger.warning(NO_MODEL)
    logger.info("%s", "\n".join([*in_words(results), f"Report: {folder / 'report.html'}"]))
    return results


def _save(run: Run, model: Model, results: dict[str, Any], sums: ModelSums) -> None:
    # Keep a local path to the encoder's weights out of a model that may be shared.
    source = run.hparams.get("encoder_source") if model.network.encoder.pretrained else None
    base_model = source if source and not Path(source).exists() else None
    keep_sums = run.settings.keep_sums
    card = model_card(model.description, results, base_model, keep_sums)
    save_model(run.settings.output_folder / "model", model, card, sums, keep_sums)


def _describe(run: Run, trained: Trained) -> Description:
    network, clips, valid, factors = run.network, run.data.clips, trained.valid, run.factors
    typical = statistics.median(run.segments[index].seconds for index in run.splits.train)
    ridge = None
    if trained.ridge:
        how = run.settings.model_dump(include={"balance", "find_sound"})
        how["balance"] &= not run.data.multi_label
        views = run.num_views if run.examples.views else 0
        ridge = RidgeSpec(
            penalty=trained.ridge[1], views=views, seed=run.settings.split_seed, **how
        )
    return Description(
        labels=run.data.names,
        objective=trained.objective,
        architecture=network.architecture,
        prototypes=trained.prototypes,
        own_scale=run.own_scale,
        # `predict` then leaves every clip of the corpus untrimmed, as the run did.
        whole_seconds=max(_WHOLE_SECONDS, max(clip.seconds for clip in clips) + 0.1),
        window_seconds=max(0.5, round(typical, 1)),
        input_policy=run.input_policy,
        rejection=Rejection(),
        thresholds=trained.thresholds,
        ridge=ridge,
        factors=factors.factors,
        measured_factors=factors.built_in,
        profiles=factors.profiles,
        fit_pitch_range=run.space.fit_pitch_range,
        pitch_ceiling=run.space.pitch_ceiling,
        validation_readout=readout.readouts(factors.usual, valid) if valid else {},
    )


def _results(run: Run, trained: Trained, model: Model | None, **details: Any) -> dict[str, Any]:
    """With the `model`, there are also the figures of its named factors."""
    network = run.network
    about: dict[str, Any] = {
        "objective": trained.objective,
        "encoder": network.architecture.encoder.name,
        "tiny": bool(run.hparams.get("tiny")),
        "seed": run.settings.seed,
        "epoch": trained.epoch,
        "train_accuracy": trained.train.correct.double().mean().item(),
    }
    if model and model.description.has_factors:
        figures = readout.factor_figures(model, run.factors.usual, trained.train, trained.test)
        missing = run.factors.missing
        about["factors"] = {n: row | {"missing": missing[n]} for n, row in figures.items()}
        about["explanation"] = readout.named_part(
            model, trained.test.embeddings, trained.test.labels
        )
    about |= {"history": list(trained.history), **details}
    fixed = network.class_part(network.prototypes.cpu()) if trained.prototypes == "fixed" else None
    results = results_of(run, trained.test, trained.valid, fixed, **about)
    added = {k: v for k, v in trained.test_stats.items() if k not in results["test"]}
    return results | ({"test_stage": added} if added else {})
