"""What the two sides of a split share, and who is on the test side."""

from collections.abc import Sequence

from speechbrain_protos.corpora.attributes import speaker_attributes
from speechbrain_protos.corpora.records import Clip
from speechbrain_protos.corpora.splits import STRETCH, Copies, Splits
from speechbrain_protos.errors import counted, some

_SPEAKERS_NAMED = 100


def speakers_in(clips: Sequence[Clip], indices: Sequence[int]) -> dict[str, dict[str, str]]:
    """The speakers or groups of some of the clips, with their attributes, unless they are many."""
    names = speaker_attributes(clips)
    examples = dict[str, Clip]()
    for clip in (clips[index] for index in indices):
        if clip.group and not clip.group.startswith(STRETCH):
            examples[clip.group] = clip
    if len(examples) > _SPEAKERS_NAMED:
        return {}
    return {
        speaker: {name: clip.columns[name] for name in names if clip.columns.get(name)}
        for speaker, clip in sorted(examples.items())
    }


def leaks(
    clips: Sequence[Clip], splits: Splits, copies: Copies = (), made_here: bool = False
) -> tuple[list[str], list[str]]:
    """Describe what training and test share, as a summary and for each recording."""
    summary = []
    train, test = ([clips[index] for index in part] for part in (splits.train, splits.test))
    trained = {clip.digest: clip for clip in train if clip.digest}
    repeated = {clip.digest: clip for clip in test if clip.digest in trained}
    by_time = {
        digest: clip.path.name
        for digest, clip in repeated.items()
        if (made_here if clip.group is None else clip.group.startswith(STRETCH))
    }
    if by_time:
        summary.append(
            f"there are too few recordings to test on whole ones, so {some(by_time.values(), 3)} "
            "had to be split by time; test clips share their place and microphone with training "
            "clips, so expect a lower score on new recordings"
        )
    groups = sorted({c.group for c in train if c.group} & {c.group for c in test if c.group})
    if groups:
        summary.append(
            f"{len(groups)} speakers or groups are in both training and test: {some(groups)}"
        )

    shared = [
        (clip, trained[digest], "") for digest, clip in repeated.items() if digest not in by_time
    ]
    in_train, in_test = set(splits.train), set(splits.test)
    both_ways = [*copies, *(pair[::-1] for pair in copies)]
    twins = {one: other for one, other in both_ways if one in in_test and other in in_train}
    converted = ", in another format or at another level"
    shared += [(clips[one], clips[other], converted) for one, other in twins.items()]
    if shared:
        summary.append(f"the test split shares {counted(len(shared), 'recording')} with training")
    return summary, [
        f"{clip.where}: the same recording is in both test and training{how} ({other.where})"
        for clip, other, how in shared
    ]
