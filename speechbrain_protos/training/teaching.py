"""Adding classes, clips or negatives to a model, without the recordings that it was trained on."""

import logging
from pathlib import Path
from typing import Any

import torch

from speechbrain_protos.config.fields import user_cache
from speechbrain_protos.data.dataset import Data, data_settings, refuse_multi_label
from speechbrain_protos.data.negatives import read_negatives, stretches_of
from speechbrain_protos.distributed import device_of
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import check_writable
from speechbrain_protos.model import folder as folders
from speechbrain_protos.model.description import Description
from speechbrain_protos.model.stored_sums import ModelSums, check_replaceable, read_sums
from speechbrain_protos.reporting.card import taught_card
from speechbrain_protos.training.detector_teaching import teach_detector
from speechbrain_protos.training.lessons import Lesson, NewClips, clips_to_teach

logger = logging.getLogger(__name__)


@torch.no_grad()
def teach(
    model: str | Path,
    data: str | Path | None,
    output_folder: str | Path,
    *,
    layout: str | Path | None = None,
    negatives: str | Path | None = None,
    cache_folder: str | Path | None = None,
    keep_sums: bool = False,
    device: str | None = None,
    trust: bool = False,
    **settings: Any,
) -> list[Lesson]:
    """Write a new model that also knows the clips in `data`. `docs/teaching.md` has an example.

    The weights are those of a solve on the old and the new clips together, with the old model's
    penalty and standardisation. `settings` say how to read the data, such as `label_column`.
    `layout` has a row for each new class of a model that has a layout.
    `negatives` are recordings of none of the classes, such as false alarms. Only a ridge model can
    learn `data`, but any model with a detector can learn negatives. The sums that let the new model
    be taught again go beside `output_folder` and, with `keep_sums`, into it too.
    """
    if data is None and negatives is None:
        raise InputError("Give clips to teach, or negatives, or both.")
    source, output = folders.locate(model, with_sums=True), Path(output_folder)
    description = folders.read_description(source)
    _check_teachable(description, bool(data), bool(negatives))
    ridge_sums, detector_sums = read_sums(source, description)
    _check_output(output, source)
    cache_folder = Path(cache_folder or user_cache())
    check_writable(cache_folder, "cache_folder")
    taught = folders.Model(folders.load_network(description, source, trust), description)

    reading = data_settings(Path(data or ""), settings, description.multi_label)
    reading = reading.model_copy(update={"cache_folder": cache_folder})
    new, stretches, lessons = None, [], list[Lesson]()
    if data and ridge_sums:
        checked = Data(reading)
        refuse_multi_label(checked, description.multi_label)
        clips = clips_to_teach(checked, reading, ridge_sums)
        if clips:
            new = NewClips(taught, checked, clips, layout, cache_folder, device_of(device))
    if negatives:
        listed = read_negatives(Path(negatives))
        stretches = stretches_of(listed, checked.clips if data else [], reading.skip_bad_files)
    if new and ridge_sums:
        ridge_sums, lessons = new.learn(ridge_sums)
    if detector_sums and new and not new.has_each_new_class_alone():
        logger.warning("A new class never sounds alone, so `detect` will go by the classifier.")
        taught.network.detector = detector_sums = None
        description.architecture.detector = False
        description.detect_by_classifier()
    sounds = new.audio() if new and detector_sums else []
    if detector_sums and (sounds or stretches):
        taught.network.to(device_of(device))
        detector_sums = teach_detector(taught, detector_sums, sounds, stretches)
        taught.network.cpu()
    if new:
        new.extend_novelty()

    notes = [str(lesson) for lesson in lessons]
    if negatives:
        notes.append("It was taught negatives.")
    card, sums = taught_card(description, notes, keep_sums), ModelSums(ridge_sums, detector_sums)
    folders.save_model(output, taught, card, sums, keep_sums, code_from=source)
    return lessons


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
