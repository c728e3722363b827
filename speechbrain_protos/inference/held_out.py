"""Which clips of a corpus a trained model may be tested on."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from speechbrain_protos.config.settings import DataSettings
from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.audit import Audit, leaks, speakers_in
from speechbrain_protos.corpora.records import SPLITS
from speechbrain_protos.corpora.splits import Splits
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.segments import labelled_digest, stored_name
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import read_versioned
from speechbrain_protos.migrations.runs import SPLITS_FORMAT
from speechbrain_protos.model.folder import Model
from speechbrain_protos.model.stored_sums import read_sums

logger = logging.getLogger(__name__)


def trained_on(clips: Sequence[Clip], model: Model | None, folder: Path | None) -> list[int] | None:
    """The clips that the model was trained or validated on, by its run's splits or by its sums.

    None if neither is at hand: a model that is shared does not tell.
    """
    if model is None or folder is None:
        return None
    folder = folder.resolve()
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
    return None


def clips_to_test(
    data: Data, settings: DataSettings, trained: list[int] | None
) -> tuple[list[int], Audit]:
    """Choose the test split as `train` did, as far as that is known, and audit it for leaks."""
    clips, everything = data.clips, list(range(len(data.clips)))
    fold = data.test_fold(settings) if trained is None else settings.test_fold
    tested = [index for index in everything if clips[index].split == "test"]
    if fold is not None:
        tested = [index for index in everything if clips[index].fold == fold]
        if not tested:
            raise InputError(f"The data has no fold {fold}.")
    tested = tested or sorted(set(everything) - set(trained or ())) or everything
    if len(tested) < len(clips):
        logger.info("Scoring the test split: %d of the %d clips.", len(tested), len(clips))

    repeated = set(trained or ()) & set(tested)
    if repeated:
        found = [f"the model was trained on {len(repeated)} of these {len(tested)} clips"]
    else:
        others = sorted(set(everything) - set(tested)) if trained is None else trained
        found = leaks(clips, Splits(others, [], tested), data.copies)[0]
    return tested, Audit(data.confounds, (), found, speakers_in(clips, tested))
