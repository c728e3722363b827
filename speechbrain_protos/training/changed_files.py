"""Files that change under a run. None that is only tested on may cost the training."""

import logging
from collections import Counter
from pathlib import Path

from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.splits import Splits
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.store import name_of
from speechbrain_protos.distributed import gather, on_main, own_share
from speechbrain_protos.errors import counted, some
from speechbrain_protos.files import read_versioned, write_json
from speechbrain_protos.training.output_folder import Begun

logger = logging.getLogger(__name__)

_SPLITS, _SPLITS_FORMAT = "splits.json", 1


def without_lost_clips(clips: list[Clip], splits: Splits) -> Splits:
    """Name the files that have changed since the check, and test without any that are lost."""
    own = [index for index in range(len(clips))[own_share()] if clips[index].has_changed()]
    if not (changed := sorted(index for part in gather(own) for index in part)):
        return splits
    paths = dict.fromkeys(clips[index].path for index in changed)
    logger.warning(
        "%s changed or went missing during the run, which has used only the audio that it began "
        "with: %s.",
        *(counted(len(paths), "file"), some(paths)),
    )
    tested = set(changed) & set(splits.test)
    lost = on_main(lambda: {index for index in tested if not clips[index].is_kept()})
    if not 0 < len(lost) < len(splits.test):
        return splits
    logger.warning(
        "Testing without %s. For the whole test, put them back and run the same command.",
        counted(len(lost), "test clip"),
    )
    return splits._replace(test=[index for index in splits.test if index not in lost])


def record_splits(folder: Path, data: Data, splits: Splits) -> None:
    """So that the run can tell a change to its test clips from any other."""
    stored = folder / _SPLITS
    if not (stored.exists() and any(folder.glob("save/CKPT*"))):
        names = _names_of(data.clips)
        parts = {split: [names[i] for i in part] for split, part in splits._asdict().items()}
        write_json(stored, {"format": _SPLITS_FORMAT, **parts})


def splits_as_begun(folder: Path, run: Begun | None, data: Data) -> Splits | None:
    """The run's own splits, if its data has changed only in that test clips are gone or mended."""
    if not run or run.identity.get("data") == data.description or not (folder / _SPLITS).exists():
        return None
    stored: dict = read_versioned(folder / _SPLITS, dict, _SPLITS_FORMAT, "Delete it.")
    index_of = {name: index for index, name in enumerate(_names_of(data.clips))}
    train, valid = ([index_of.pop(name, -1) for name in stored[s]] for s in ("train", "valid"))
    if -1 in train + valid or train != sorted(train) or valid != sorted(valid):
        return None
    lost = set(stored["test"]) - index_of.keys()
    if not (lost and 0 < len(index_of) <= len(stored["test"])):
        return None
    logger.warning(
        "Of the %d test clips that this run began with, %d are gone or have changed. It goes on, "
        "and is tested on the %d that there are now.",
        *(len(stored["test"]), len(lost), len(index_of)),
    )
    return Splits(train, valid, list(index_of.values()))


def _names_of(clips: list[Clip]) -> list[str]:
    """A name for each clip that does not depend on its path, or on the clips around it."""
    copies, names = Counter[object](), []
    for clip in clips:
        copies[key := (clip.audio_id, clip.label, clip.split)] += 1
        names.append(name_of((key, copies[key]))[:8].hex())
    return names
