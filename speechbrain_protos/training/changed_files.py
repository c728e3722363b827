"""Handle audio files that change during a run. A lost test file must not waste the training."""

import logging

from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.splits import Splits
from speechbrain_protos.distributed import gather, on_main, rank_share
from speechbrain_protos.errors import counted, some

logger = logging.getLogger(__name__)


def without_lost_clips(clips: list[Clip], splits: Splits) -> Splits:
    """Name the files that have changed since the check, and test without any that are lost."""
    found = [index for index in range(len(clips))[rank_share()] if clips[index].has_changed()]
    changed = sorted(index for part in gather(found) for index in part)
    if not changed:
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
