"""Adding classes, clips or negatives to a model, without the recordings that it was trained on."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter

from speechbrain_protos.audit.confounds import find_confounds
from speechbrain_protos.audit.findings import Audit
from speechbrain_protos.config.fields import user_cache
from speechbrain_protos.corpora.cells import column_name, with_their_commas
from speechbrain_protos.corpora.records import Clip
from speechbrain_protos.data.dataset import data_for
from speechbrain_protos.data.negatives import read_negatives, stretches_of
from speechbrain_protos.data.nuisance_shift import remove_from_new_clips
from speechbrain_protos.detection.finder import checked_threshold
from speechbrain_protos.detection.teaching import teach_detector
from speechbrain_protos.distributed import device_of
from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.table import FactorTable
from speechbrain_protos.files import check_writable
from speechbrain_protos.model import folder as folders
from speechbrain_protos.model.description import Description
from speechbrain_protos.model.model import Model
from speechbrain_protos.model.ridge import SufficientStatistics
from speechbrain_protos.model.stored_sums import ModelSums, check_replaceable, read_sums
from speechbrain_protos.pipeline.publish import publish
from speechbrain_protos.runtime.trained_on import TrainedOn
from speechbrain_protos.training.fit import Fit
from speechbrain_protos.training.new_clips import ClassResult, NewClips, clips_to_teach

logger = logging.getLogger(__name__)


@torch.no_grad()
def teach(
    model: str | Path,
    data: str | Path | None,
    output_folder: str | Path,
    *,
    layout: str | Path | None = None,
    negatives: str | Path | None = None,
    threshold: float | None = None,
    cache_folder: str | Path | None = None,
    nuisance: Sequence[str] = (),
    keep_sums: bool = False,
    device: str | None = None,
    trust: bool = False,
    **reading: Any,
) -> list[ClassResult]:
    """Write a new model that also knows the clips in `data`. `docs/teaching.md` has an example.

    The weights are those of a solve on the old and the new clips together, with the old model's
    penalty and standardisation. `reading` says how to read the data, such as `label_column`.
    `layout` has a row for each new class of a model that has a layout. `nuisance` names
    columns of `data` that the new clips' classes must not be learnt from, beside the model's own.
    `negatives` are recordings of none of the classes, such as false alarms. `threshold` becomes
    that of `detect`. Only a ridge model can learn `data`, but any model with a detector can learn
    negatives, and any model a threshold. The sums that let the new model be taught again go beside
    `output_folder` and, with `keep_sums`, into it too.
    """
    if data is None and negatives is None and threshold is None:
        raise InputError("Give clips to teach, negatives, or a threshold.")
    source = folders.locate(model, with_sums=True)
    output = Path(output_folder)
    description = folders.read_description(source)
    description.task.for_classes("teach")
    _check_teachable(description, bool(data), bool(negatives))
    sums = _sums_of(source, description, are_needed=bool(data or negatives))
    if threshold is not None:
        description.event_threshold = checked_threshold(threshold)
    _check_output(output, source)
    cache = Path(cache_folder or user_cache())
    check_writable(cache, "cache_folder")
    taught = Model(folders.load_network(description, source, trust), description, sums, source)

    new = None
    listed = list[Clip]()
    stretches = []
    class_results = list[ClassResult]()
    if data and sums.ridge:
        checked = data_for(taught.task, Path(data), reading, cache)
        listed = checked.clips
        clips = clips_to_teach(listed, checked.test_fold, sums.ridge)
        new = NewClips(taught, checked, clips, layout, cache, device_of(device)) if clips else None
    if negatives:
        skips = TypeAdapter(bool).validate_python(reading.get("skip_bad_files", False))
        stretches = stretches_of(read_negatives(Path(negatives)), listed, skips)
    if new and sums.ridge:
        _remove_nuisances(new, sums.ridge, [nuisance] if isinstance(nuisance, str) else nuisance)
        ridge_sums, class_results = new.learn(sums.ridge)
        taught.sums = sums._replace(ridge=ridge_sums.compact())
    if sums.detector:
        taught.network.to(device_of(device))
        teach_detector(taught, new.vectors if new else None, new.sample if new else (), stretches)
        taught.network.cpu()
    if new:
        new.extend_novelty()
        description.trained_on = TrainedOn.of(new.clips).and_earlier(description.trained_on)

    card = source / folders.CARD
    if not (data or negatives) and card.is_file():  # the scores on it still hold
        folders.save_model(output, taught, card.read_text(encoding="utf-8"), keep_sums)
        return []
    notes = [*map(str, class_results), *(["It was taught negatives."] if negatives else [])]
    notes += [f"Its threshold for events was set to {threshold:g}."] if threshold else []
    about = "It was taught from another model, and has no test score. On the clips it was taught:"
    fit = Fit(taught, title="Taught classifier", subtitle=about, notes={"What was taught": notes})
    publish(fit, Audit(), model_folder=output, keep_sums=keep_sums)
    return class_results


def _sums_of(source: Path, description: Description, are_needed: bool) -> ModelSums:
    try:
        return read_sums(source, description)
    except InputError:  # it came without them
        if are_needed:
            raise
        return ModelSums()


def _remove_nuisances(new: NewClips, sums: SufficientStatistics, asked: Sequence[str]) -> None:
    """Take them out of the new clips' vectors, and warn of any other confound among these clips."""
    names = list(map(column_name, asked))
    factors = new.description.factors
    table = FactorTable.of_clips(new.clips)
    names = with_their_commas(names, table.keys)
    removed = remove_from_new_clips(new.vectors, sums, factors, names, table)
    confounds = find_confounds(new.clips, new.vectors.examples.groups, names)
    Audit([confound for confound in confounds if confound.column not in removed]).warn()


def _check_teachable(description: Description, has_clips: bool, has_negatives: bool) -> None:
    if has_clips and description.ridge is None:
        raise InputError(
            f"Only a ridge model can be taught, and this is a {description.objective} model. "
            "Train one with --objective ridge, or fine-tune this one on all the classes' clips "
            "with train --init_from."
        )
    if has_negatives and not description.architecture.detector:
        raise InputError(
            "This model has no detector, so it can't be taught negatives. Train it again with "
            "--negatives."
        )


def _check_output(output: Path, source: Path) -> None:
    is_filled = output.exists() and any(output.iterdir())
    if is_filled or output.resolve().is_relative_to(source.resolve()):
        raise InputError(
            f"The output_folder {output} must be new or empty, and outside the old model."
        )
    check_replaceable(output)
    check_writable(output.parent, "output_folder")
