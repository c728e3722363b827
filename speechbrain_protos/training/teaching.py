"""Adding classes, clips or negatives to a model, without the recordings that it was trained on."""

from pathlib import Path
from typing import Any

import torch

from speechbrain_protos.config.settings import user_cache
from speechbrain_protos.data.dataset import data_settings
from speechbrain_protos.data.negatives import read_negatives, stretches_of
from speechbrain_protos.distributed import device_of
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import check_writable
from speechbrain_protos.model import folder as folders
from speechbrain_protos.reporting.card import taught_card
from speechbrain_protos.training.detector import teach_detector
from speechbrain_protos.training.lessons import Lesson, NewClips


@torch.no_grad()
def teach(
    model: str | Path,
    data: str | Path | None,
    output_folder: str | Path,
    *,
    layout: str | Path | None = None,
    negatives: str | Path | None = None,
    cache_folder: str | Path | None = None,
    keep_sums: bool = True,
    device: str | None = None,
    trust: bool = False,
    **settings: Any,
) -> list[Lesson]:
    """Write a new model that also knows the clips in `data`. `docs/teaching.md` has an example.

    The weights are those of a solve on the old and the new clips together, with the old model's
    penalty and standardisation. `settings` say how to read the data, such as `label_column`.
    `layout` has a row for each new class of a model that has a layout.
    `negatives` are recordings of none of the classes, such as false alarms. Only a ridge model can
    learn `data`, but any model with a detector can learn negatives.
    """
    if data is None and negatives is None:
        raise InputError("Give clips to teach, or negatives, or both.")
    source, output = folders.locate(model, with_sums=True), Path(output_folder)
    description = folders.read_description(source)
    has_sums = description.ridge and description.ridge.sums_sha256
    sums = folders.read_sums(source, description) if data or has_sums else None
    detects = negatives or description.detection
    equations = folders.read_equations(source, description) if detects else None
    if output.resolve().is_relative_to(source.resolve()) or (
        output.exists() and any(output.iterdir())
    ):
        raise InputError(
            f"The output_folder {output} must be new or empty, and outside the old model."
        )
    check_writable(output.parent, "output_folder")
    check_writable(cache_folder := Path(cache_folder or user_cache()), "cache_folder")
    taught = folders.Model(folders.load_network(description, source, trust), description)

    reading = data_settings(Path(data or ""), settings)
    reading = reading.model_copy(update={"cache_folder": cache_folder})
    new = NewClips(taught, reading, layout, device_of(device)) if data else None
    stretches, lessons = [], list[Lesson]()
    if negatives:
        listed = read_negatives(Path(negatives))
        stretches = stretches_of(listed, new.clips if new else [], reading.skip_bad_files)
    if new and sums:
        sums, lessons = new.learn(sums)
    if equations:
        taught.network.to(device_of(device))
        equations = teach_detector(taught, equations, new.audio() if new else [], stretches)
        taught.network.cpu()
    if new:
        new.make_familiar()
    notes = [*map(str, lessons), *["It was taught negatives."] * bool(negatives)]
    kept = (sums, equations) if keep_sums else (None, None)
    folders.save_model(output, taught, lambda sealed: taught_card(sealed, notes), *kept, source)
    return lessons
