"""Evaluate a trained model on labelled clips, their perturbed copies, and verification trials."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.cells import speller
from speechbrain_protos.corpora.trials import Trial, clips_named, read_trials
from speechbrain_protos.data.dataset import Data, data_settings, labels_of, refuse_multi_label
from speechbrain_protos.errors import InputError, some
from speechbrain_protos.factors.table import FactorTable
from speechbrain_protos.inference.clips import sources_of
from speechbrain_protos.inference.held_out import clips_to_test, trained_on
from speechbrain_protos.inference.robustness import robustness
from speechbrain_protos.model.folder import Model
from speechbrain_protos.runtime.predictor import UNKNOWN, Prediction, Predictor
from speechbrain_protos.scoring.metrics import verification_scores
from speechbrain_protos.scoring.multi_label import MultiLabelScored
from speechbrain_protos.scoring.readout import named_part
from speechbrain_protos.scoring.scored import Scored

logger = logging.getLogger(__name__)


class Evaluation(NamedTuple):
    results: dict[str, Any]
    known: Scored  # the clips whose label the model has, with none rejected
    everything: Scored  # all clips, with labels that the model lacks as "unknown"
    rejected: Tensor  # whether `predict --reject` would reject each clip


class Verification(NamedTuple):
    results: dict[str, Any]
    trials: list[Trial]
    scores: np.ndarray


def evaluate(
    predictor: Predictor,
    model: Model | None,
    source: Path,
    options: dict[str, Any],
    model_folder: Path | None = None,
) -> Evaluation:
    """Score a model on labelled clips. `model_folder` is used to find what it was trained on."""
    spec, names = predictor.spec, predictor.spec.labels
    settings = data_settings(source, options, spec.multi_label)
    data, spelt = Data(settings, cached=False), speller(names)
    refuse_multi_label(data, spec.multi_label)
    if spec.multi_label:
        every_clip = [clip.with_labels(map(spelt, clip.classes)) for clip in data.usable(settings)]
    else:
        every_clip = [replace(clip, label=spelt(clip.label)) for clip in data.usable(settings)]
    trained = trained_on(every_clip, model, model_folder)
    tested, audit = clips_to_test(data, settings, trained)
    clips = [every_clip[index] for index in tested]
    about = {"name": data.corpus.name, "test": len(clips), "skipped": data.findings.bad_clips}
    results: dict[str, Any] = {"objective": spec.objective}
    if trained is None and len(clips) == len(every_clip):
        results["warning"] = (
            "Every clip was scored, and this model has no record of its training clips. Any of "
            "them among these inflate the score."
        )
        logger.warning("%s", results["warning"])
    if spec.multi_label:
        table, is_rejected = _multi_label_answers(predictor, clips)
        return Evaluation(table.results(None, audit, about, **results), table, table, is_rejected)

    number_of = {name: number for number, name in enumerate(names)}
    labels = torch.tensor([number_of.get(clip.label, len(names)) for clip in clips])
    is_known, others = labels < len(names), sorted({clip.label for clip in clips} - {*names})
    if not is_known.any():
        raise InputError(
            f"The model has none of the labels {some(others)}. It has {some(names)}. To try "
            "unknown sounds alone, use predict --reject."
        )

    rows, embeddings = [], []  # a few numbers a clip, however many classes there are
    for answer in _predictions(predictor, clips):
        rejected = bool(answer.warning) or answer.strangeness > predictor.usual_threshold
        rows.append((number_of[answer.likeliest], answer.probability, rejected))
        embeddings.append(answer.embedding)
    guesses, confidence, is_rejected = map(torch.tensor, zip(*rows, strict=True))
    scored = Scored(names, clips, labels, guesses, confidence, torch.tensor(np.array(embeddings)))
    if spec.factors:  # only the axes are scored, so no other column need make sense
        ratings = [
            {f.name: c.columns.get(f.name) for f in spec.factors if f.is_axis} for c in clips
        ]
        scored.factors = spec.factors
        scored.codes = replace(FactorTable.of_clips(clips), rows=ratings).codes(spec.factors)
    known = scored.only(is_known)
    results["robustness"] = robustness(predictor, known.clips)
    axes = scored.axis_scores()
    if axes:  # a clip of an unknown class may have ratings too
        results["axes"] = axes
    if model and model.description.has_factors:
        results["explanation"] = named_part(model, known.embeddings, known.labels)
    if others:
        logger.warning("The model lacks %s, which are scored as unknown sounds.", some(others))
        results["unknown"] = {
            "labels": others,
            "count": int((~is_known).sum()),
            "rejected": is_rejected[~is_known].double().mean().item(),
            "known_rejected": is_rejected[is_known].double().mean().item(),
        }
    if others or predictor.rate is not None:
        guesses = guesses.masked_fill(is_rejected, len(names))
    everything = replace(scored, names=[*names, UNKNOWN], guesses=guesses)
    return Evaluation(known.results(None, audit, about, **results), known, everything, is_rejected)


def _multi_label_answers(predictor: Predictor, clips: list[Clip]) -> tuple[Scored, Tensor]:
    """The table of answers, and which clips `predict` calls unknown."""
    names, thresholds = predictor.spec.labels, predictor.spec.thresholds or []
    labels = labels_of(clips, names, multi_label=True)
    others = sorted({name for clip in clips for name in clip.classes} - {*names})
    if not labels.any():
        raise InputError(f"No clip has any of the model's labels, {some(names)}.")
    if others:
        logger.warning("The model lacks %s, which count as none of its classes.", some(others))
    rows = [
        (np.array([*answer.probabilities.values()], np.float32), answer.embedding, answer.rejected)
        for answer in _predictions(predictor, clips)
    ]
    confidence, embeddings, is_rejected = (
        torch.tensor(np.array(c)) for c in zip(*rows, strict=True)
    )
    scored = MultiLabelScored.at_thresholds(
        thresholds, confidence, names=names, clips=clips, labels=labels, embeddings=embeddings
    )
    return scored, is_rejected


def score_trials(predictor: Predictor, path: Path, root: Path | None) -> Verification:
    """Score trials by the cosine between embeddings. Each file is embedded once."""
    trials, root = read_trials(path), root or path.parent
    row_of = {name: n for n, name in enumerate(sorted({name for t in trials for name in t[1:]}))}
    files, embeddings, warned = clips_named(row_of, root), [], defaultdict(list)
    answers = _predictions(predictor, files)
    for name, answer in zip(row_of, answers, strict=True):
        embeddings.append(answer.embedding)
        if answer.warning:
            warned[answer.warning].append(name)
    for warning, names in warned.items():
        logger.warning("The trials of %s mean little: %s.", some(names, 20), warning)
    vectors = np.stack(embeddings)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    scores = np.array([vectors[row_of[t.first]] @ vectors[row_of[t.second]] for t in trials])
    figures = verification_scores(np.array([trial.same for trial in trials]), scores)
    return Verification({"trials": figures | {"files": len(files)}}, trials, scores)


def _predictions(predictor: Predictor, clips: list[Clip]) -> Iterator[Prediction]:
    answers = predictor.predict_all(sources_of(clips))
    for answer in tqdm(answers, "Predicting", len(clips), unit="clip", disable=None, leave=False):
        if isinstance(answer, InputError):
            raise answer
        yield answer
