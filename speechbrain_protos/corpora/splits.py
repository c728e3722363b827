"""Training, validation and test splits: the corpus's own where it has them, otherwise ours."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from speechbrain_protos.corpora.attributes import Column
from speechbrain_protos.corpora.records import SPLITS, Clip
from speechbrain_protos.errors import InputError
from speechbrain_protos.tasks import task_of

STRETCH = "a stretch of "  # starts the name of a group that we cut from a recording by time
TINY_CLASS = 5  # with fewer training clips than this, a class has none to spare for validation
_STRETCHES = 10  # about this many for each class of a recording
_MAX_DRAWS, _CLIPS_IN_ALL_DRAWS = 50, 200_000  # a large corpus needs fewer draws to be balanced

Copies = Sequence[tuple[int, int]]
"""Pairs of clips that are the same recording, though their files differ."""


class Splits(NamedTuple):
    """Indices into a corpus's clips."""

    train: list[int]
    valid: list[int]
    test: list[int]


def class_sizes(clips: Iterable[Clip]) -> Counter[str]:
    """Count the clips of each class. Clips that have no class count as one more class."""
    return Counter(name for clip in clips for name in clip.strata)


def folds_of(clips: Sequence[Clip]) -> list[int]:
    return sorted({clip.fold for clip in clips if clip.fold is not None})


def default_test_fold(clips: Sequence[Clip]) -> int | None:
    """The first fold, unless the corpus has splits of its own, or no folds."""
    folds = folds_of(clips)
    return folds[0] if folds and not any(clip.split for clip in clips) else None


def is_undivided(clips: Sequence[Clip]) -> bool:
    return all(clip.fold is None and clip.split is None for clip in clips)


def with_folds(
    clips: Sequence[Clip],
    count: int,
    seed: int,
    copies: Copies = (),
    balanced: Sequence[Column] = (),
) -> list[Clip]:
    """The clips in up to `count` stratified folds. The other arguments are as in `make_splits`."""
    if not is_undivided(clips):
        raise InputError("num_folds is only for data with no folds or splits of its own.")
    folded = _assign_folds(clips, count, seed, copies, balanced)
    stuck = class_sizes(folded).keys() - class_sizes(c for c in folded if c.fold != 1).keys()
    if stuck:
        return _assign_folds(_in_stretches(clips, stuck), count, seed, copies, balanced)
    return folded


def _assign_folds(
    clips: Sequence[Clip], count: int, seed: int, copies: Copies, balanced: Sequence[Column]
) -> list[Clip]:
    groups = groups_of(clips, copies)
    pool = list(range(len(clips)))
    rng = random.Random(seed)
    fold_of: dict[int, int] = {}
    fold = 1
    for left in range(min(count, len(set(groups))), 1, -1):
        pool, held = _hold_out(clips, groups, pool, 1 / left, rng, balanced)
        fold_of |= dict.fromkeys(held, fold)
        fold += bool(held)
    return [replace(clip, fold=fold_of.get(index, fold)) for index, clip in enumerate(clips)]


def groups_of(clips: Sequence[Clip], copies: Copies = ()) -> list[int]:
    """Number the groups of clips that share a speaker, a group or their audio."""
    parent = list(range(len(clips)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    first_with: dict[object, int] = {}
    for index, clip in enumerate(clips):
        # Segments of one recording stay together, unless the user has grouped them otherwise.
        for tie in (clip.digest,) if clip.group is None else (("group", clip.group), clip.audio_id):
            parent[root(index)] = root(first_with.setdefault(tie, index))
    for first, second in copies:
        parent[root(second)] = root(first)
    return [root(index) for index in range(len(clips))]


def copies_to_keep_together(clips: Sequence[Clip], copies: Copies) -> Copies:
    """Drop the pairs that would join a whole class into one group, which could not be split.

    The clips of a beep or an alarm may all be alike. The score then comes with a warning.
    """
    groups = groups_of(clips, copies)
    groups_with = defaultdict(set)
    for clip, group in zip(clips, groups, strict=True):
        groups_with[clip.label].add(group)
    whole_classes = {min(found) for found in groups_with.values() if len(found) == 1}
    return [pair for pair in copies if groups[pair[0]] not in whole_classes]


def _in_stretches(clips: Sequence[Clip], labels: Collection[str]) -> list[Clip]:
    """Group by time the ungrouped segments of every recording that holds one of `labels`.

    Neighbours share a stretch where there are many, and segments that overlap always do.
    """
    recordings: dict[str, list[int]] = defaultdict(list)
    for index, clip in enumerate(clips):
        if clip.group is None and clip.split != "valid":
            recordings[clip.digest].append(index)
    grouped = list(clips)
    for digest, indices in recordings.items():
        totals = class_sizes(clips[index] for index in indices)
        if not any(label in totals for label in labels):
            continue
        taken: Counter[str] = Counter()
        number, reach = 0, 0.0
        for index in sorted(indices, key=lambda index: clips[index].start):
            clip = clips[index]
            full = any(count >= totals[label] / _STRETCHES for label, count in taken.items())
            if full and clip.start >= reach - 1e-6:
                number = number + 1
                taken = Counter()
            taken.update(clip.strata)
            reach = max(reach, math.inf if clip.end is None else clip.end)
            grouped[index] = replace(clip, group=f"{STRETCH}{digest}, number {number}")
    return grouped


def make_splits(
    clips: Sequence[Clip],
    test_fold: int | None,
    test_fraction: float,
    valid_fraction: float,
    seed: int,
    *,
    spare_tiny_classes: bool = False,
    copies: Copies = (),
    balanced: Sequence[Column] = (),
) -> Splits:
    """Use `test_fold`, or else the clips' own splits, and hold out of training what is missing.

    Recordings are split by time only if whole ones would leave a class untested. With
    `spare_tiny_classes`, such classes give no clips to validation, and if most are tiny none does.
    `copies` stay on one side, and each side gets its share of each value of the `balanced` columns.
    """
    folds = folds_of(clips)
    if test_fold is None:
        given = [clip.split or "train" for clip in clips]
    elif test_fold in folds:
        given = ["test" if clip.fold == test_fold else "train" for clip in clips]
    else:
        have = "it has no fold column, and --num_folds was not given"
        if folds:
            have = f"its folds are {', '.join(map(str, folds))}"
        raise InputError(f"The data has no fold {test_fold}: {have}.")

    added = [index for index, clip in enumerate(clips) if clip.trains_only]
    given = ["" if clip.trains_only else name for clip, name in zip(clips, given, strict=True)]
    train, valid, test = ([i for i, name in enumerate(given) if name == split] for split in SPLITS)
    groups = groups_of(clips, copies)
    if not test:
        pool = train
        train, test = _hold_out(clips, groups, pool, test_fraction, random.Random(seed), balanced)
        trained, tested = (class_sizes(clips[index] for index in part) for part in (train, test))
        untested = trained.keys() - tested.keys()
        if untested:
            groups = groups_of(_in_stretches(clips, untested), copies)
            train, test = _hold_out(
                clips, groups, pool, test_fraction, random.Random(seed), balanced
            )

    sizes = class_sizes(clips[index] for index in train)
    tiny = {label for label, size in sizes.items() if spare_tiny_classes and size < TINY_CLASS}
    if not valid and valid_fraction > 0 and 2 * len(tiny) < len(sizes):
        rng = random.Random(f"{seed} {test_fold}")
        train, valid = _hold_out(clips, groups, train, valid_fraction, rng, balanced, tiny)
    held = {groups[index] for index in valid + test}
    return Splits(sorted(train + [i for i in added if groups[i] not in held]), valid, test)


def _hold_out(
    clips: Sequence[Clip],
    groups: list[int],
    pool: list[int],
    fraction: float,
    rng: random.Random,
    balanced: Sequence[Column],
    spared: Collection[str] = (),
) -> tuple[list[int], list[int]]:
    """Split `pool` into kept and held-out clips, by the best balanced of several draws."""
    if not (balanced and pool):
        return _draw_groups(clips, groups, pool, fraction, rng, spared)
    labels: Column = [clip.label for clip in clips]

    def imbalance(sides: tuple[list[int], list[int]]) -> tuple[int, float]:
        held = sides[1]
        classes_held = len(class_sizes(clips[index] for index in held))
        return -classes_held, sum(_share_gap(c, held, pool) for c in (labels, *balanced))

    count = max(1, min(_MAX_DRAWS, _CLIPS_IN_ALL_DRAWS // len(pool)))
    draws = (_draw_groups(clips, groups, pool, fraction, rng, spared) for _ in range(count))
    return min(draws, key=imbalance)


def _share_gap(column: Column, part: list[int], whole: list[int]) -> float:
    """The squared distance between the values' shares in a part and in the whole."""
    in_part, in_whole = (Counter(column[index] for index in side) for side in (part, whole))
    return sum((in_part[v] / max(1, len(part)) - n / len(whole)) ** 2 for v, n in in_whole.items())


def _draw_groups(
    clips: Sequence[Clip],
    groups: list[int],
    pool: list[int],
    fraction: float,
    rng: random.Random,
    spared: Collection[str],
) -> tuple[list[int], list[int]]:
    """Move whole groups out of `pool` while that brings each class nearer its share.

    Every class keeps some clips in the pool, and the `spared` classes keep all of theirs.
    """
    members: dict[int, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for index in pool:
        for name in clips[index].strata:
            members[groups[index]][name] += 1
    left = class_sizes(clips[index] for index in pool)
    wanted = {label: max(1.0, fraction * count) for label, count in left.items()}
    task = task_of(clips)
    weight = {label: task.split_weight(count) for label, count in wanted.items()}
    moved: Counter[str] = Counter()
    chosen = set()

    order = [group for group in members if members[group].keys().isdisjoint(spared)]
    rng.shuffle(order)
    # Groups may be too large to help. A second pass still gives each class one, where it can.
    for must_help in (True, False):
        for group in order if must_help or len(moved) < len(left) else ():
            counts = members[group]
            if group in chosen or any(left[label] == count for label, count in counts.items()):
                continue
            gain = sum(weight[c] * n * (2 * (wanted[c] - moved[c]) - n) for c, n in counts.items())
            if gain > 0 if must_help else any(not moved[label] for label in counts):
                chosen.add(group)
                moved.update(counts)
                left.subtract(counts)
    return [i for i in pool if groups[i] not in chosen], [i for i in pool if groups[i] in chosen]


def sample_by_class(labels: Sequence[object], limit: int) -> list[int]:
    """Up to `limit` positions, in order, taken from each class in turn.

    >>> sample_by_class("aaabbbc", 4)
    [0, 1, 3, 6]
    """
    seen = Counter[object]()
    turns = []
    for label in labels:
        turns.append(seen[label])
        seen[label] += 1
    return sorted(sorted(range(len(turns)), key=turns.__getitem__)[:limit])
