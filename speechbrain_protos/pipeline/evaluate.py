"""Score a trained model on labelled clips. It is the pipeline with no fitting."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from speechbrain_protos.audit.findings import Audit
from speechbrain_protos.corpora.cells import speller
from speechbrain_protos.corpora.leaks import leaks
from speechbrain_protos.corpora.records import SPLITS, Clip
from speechbrain_protos.corpora.splits import Splits, folds_of
from speechbrain_protos.data.dataset import Data, data_for
from speechbrain_protos.data.segments import labelled_digest, stored_name
from speechbrain_protos.errors import InputError, some
from speechbrain_protos.factors.space import Space
from speechbrain_protos.factors.table import FactorTable
from speechbrain_protos.files import read_versioned
from speechbrain_protos.migrations.runs import SPLITS_FORMAT
from speechbrain_protos.model.model import Model
from speechbrain_protos.model.stored_sums import read_sums
from speechbrain_protos.pipeline.publish import publish
from speechbrain_protos.runtime.predictor import Predictor
from speechbrain_protos.runtime.trained_on import TrainedOn
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.scoring.predictions import answers_of, predictions_of
from speechbrain_protos.training.fit import Fit

logger = logging.getLogger(__name__)


def evaluate(
    predictor: Predictor,
    model: Model | None,
    source: Path,
    reading: dict[str, Any],
    name: str,
    folder: Path | None = None,
) -> dict[str, Any]:
    """Returns the content of `results.json`. `name` is what the user calls the model."""
    spec, task = predictor.spec, predictor.task
    data = data_for(task, source, reading)
    spelt = speller(task.names)
    every_clip = [clip.respelt(spelt) for clip in data.clips]
    trained = _trained_on(every_clip, model, spec.trained_on)
    fold = data.test_fold if reading.get("test_fold") is not None else None
    if trained is None and fold is None:
        own_fold = spec.trained_on and spec.trained_on.test_fold
        fold = own_fold if own_fold in folds_of(every_clip) else data.test_fold
    splits, leaked = _splits(data, fold, trained)
    clips = [every_clip[index] for index in splits.test]
    if trained is None and spec.trained_on:
        _refuse_training_clips(spec.trained_on, every_clip, splits.test)
    if task.has_classes and not task.class_sizes(task.encode(clips)).any():
        raise InputError(
            f"The model has none of the labels {some(data.names)}. It has {some(task.names)}. To "
            "try unknown sounds alone, use predict --reject."
        )

    counts = {"name": data.corpus.name, "skipped": data.findings.bad_clips}
    about: dict[str, Any] = {"objective": spec.objective, "data": counts}
    if trained is None and (len(clips) == len(every_clip) or not spec.trained_on):
        about["warning"] = (
            "This model has no record of its single training clips. Any of them among the "
            f"{len(clips)} that were scored inflate the score."
        )
        logger.warning("%s", about["warning"])
    test = answers_of(task, clips, predictions_of(predictor, clips), predictor.usual_threshold)
    if spec.factors:  # only the axes are scored, so no other column need make sense
        ratings = [
            {f.name: c.columns.get(f.name) for f in spec.factors if f.is_axis} for c in clips
        ]
        test.factors = spec.factors
        test.codes = replace(FactorTable.of_clips(clips), rows=ratings).codes(spec.factors)
    about |= _unknown_sounds(test)
    test.rejects = "unknown" in about or predictor.rate is not None

    subtitle = f"{len(clips)} clips, by the model {name}"
    fit = Fit(
        model, test, about=about, title=data.corpus.name, subtitle=subtitle, predictor=predictor
    )
    if "unknown" in about:
        fit.notes["Unknown sounds"] = unknown_in_words(about)
    if len(splits.train) < len(splits.test):  # most training clips are elsewhere, so these decide
        splits = splits._replace(train=[])
    space = Space.of_fitted(spec.factors)
    return publish(fit, Audit.of(every_clip, data.groups, splits, space, leaked), folder)


def unknown_in_words(results: dict[str, Any]) -> list[str]:
    unknown = results.get("unknown")
    if not unknown:
        return []
    return [
        f"The model lacks {some(unknown['labels'])}. It rejects {unknown['rejected']:.0%} of "
        f"those {unknown['count']} clips as unknown, and {unknown['known_rejected']:.0%} of "
        "the known ones. The other scores are of the known clips, with none rejected."
    ]


def _unknown_sounds(test: Answers) -> dict[str, Any]:
    """How the model fares on the clips that it has no right answer for."""
    is_known = test.task.can_score(test.labels)
    others = sorted({name for clip in test.clips for name in clip.classes} - {*test.task.names})
    if others:
        logger.warning("The model lacks %s, which count as none of its classes.", some(others))
    if is_known.all():
        return {}
    assert test.rejected is not None
    figures = {
        "labels": others,
        "count": int((~is_known).sum()),
        "rejected": float(test.rejected[~is_known].mean()),
        "known_rejected": float(test.rejected[is_known].mean()),
    }
    return {"unknown": figures}


def _trained_on(
    clips: Sequence[Clip], model: Model | None, record: TrainedOn | None
) -> list[int] | None:
    """The clips that the model was trained or validated on, or None if that can't be told.

    Its run's splits and its sums tell of any clip. A shared model tells only of its whole corpus.
    """
    by_record = record.training_clips(clips) if record else None
    if model is None or model.folder is None:
        return by_record
    folder = model.folder.resolve()
    splits_file = folder.with_name("splits.json")
    if folder.name == "model" and splits_file.is_file():
        stored: dict = read_versioned(splits_file, dict, SPLITS_FORMAT, "Delete it.")
        seen = {*stored["train"], *stored["valid"]}
        # The manifest may have given a clip another split when the model was trained.
        names = ({stored_name(clip, split) for split in (None, *SPLITS)} for clip in clips)
        return [index for index, possible in enumerate(names) if seen & possible]
    with suppress(InputError):  # it came without its sums
        sums = read_sums(folder, model.description).ridge
        if sums and sums.learnt is not None:
            learnt = sums.has_learnt([labelled_digest(clip) for clip in clips])
            return [index for index, is_learnt in enumerate(learnt) if is_learnt]
    return by_record


def _refuse_training_clips(record: TrainedOn, clips: Sequence[Clip], tested: list[int]) -> None:
    """The untested clips help to recognise the others, unless there are very many of them."""
    among_all = record.recognised(clips).intersection(tested)
    if among_all or (len(tested) < len(clips) and record.recognised([clips[n] for n in tested])):
        own_fold = "" if record.test_fold is None else f" Its test fold was {record.test_fold}."
        raise InputError(
            "The model was trained on some of these clips, and can't tell them all. Give only "
            f"new clips, or mark them as the test split.{own_fold}"
        )


def _splits(data: Data, fold: int | None, trained: list[int] | None) -> tuple[Splits, list[str]]:
    """The splits as `train` made them, as far as that is known, and their leaks."""
    clips = data.clips
    everything = list(range(len(data.clips)))
    tested = [index for index in everything if clips[index].split == "test"]
    if fold is not None:
        tested = [index for index in everything if clips[index].fold == fold]
        if not tested:
            raise InputError(f"The data has no fold {fold}.")
    tested = tested or sorted(set(everything) - set(trained or ())) or everything
    if len(tested) < len(clips):
        logger.info("Scoring the test split: %d of the %d clips.", len(tested), len(clips))

    splits = Splits(
        sorted(set(everything) - set(tested)) if trained is None else trained, [], tested
    )
    repeated = set(splits.train) & set(tested)
    if repeated:
        return splits, [f"the model was trained on {len(repeated)} of these {len(tested)} clips"]
    return splits, leaks(clips, splits, data.copies)[0]
