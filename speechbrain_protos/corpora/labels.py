"""Several labels a clip: in one cell, or as marked sounds that overlap."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from speechbrain_protos.corpora.records import Clip, Corpus

# A list as Python, NumPy or JSON prints it. "[noise]" is no list, and may name a class.
_ITEM = r"""'([^']*)'|"([^"]*)"|(\d+)(?!\d)"""
_LIST = re.compile(rf"""(\[|[({{](?=['"]))\s*((?:{_ITEM})[,\s]*)*[\])}}]""")
_MIN_OVERLAP = 0.25  # of the shorter sound; less is taken for loosely drawn edges


def labels_in(cell: str, separator: str | None = None) -> list[str]:
    """
    >>> labels_in("dog; rain"), labels_in("['dog', 'rain']"), labels_in("")
    (['dog', 'rain'], ['dog', 'rain'], [])
    >>> labels_in("Chirp, tweet"), labels_in("Bark,Dog", separator=",")
    (['Chirp, tweet'], ['Bark', 'Dog'])
    """
    if _LIST.fullmatch(cell):
        names = ["".join(groups) for groups in re.findall(_ITEM, cell)]
    else:
        names = re.split("[;|]", cell.replace(separator or ";", ";"))
    return [name.strip() for name in names if name.strip()]


def read_labels(corpus: Corpus, separator: str | None = None) -> Corpus:
    """The corpus as multi-label if some clip has several labels, or if `separator` is given."""
    cells = {clip.label for clip in corpus.clips}
    names_in = {cell: labels_in(cell, separator) for cell in cells}
    lists = set(filter(_LIST.fullmatch, cells))
    has_several = any(len(names) > 1 for names in names_in.values())
    has_empty_list = any(not names_in[cell] for cell in lists)
    if corpus.marks_events:
        corpus = without_unlabelled(corpus)
    labels = [names_in[clip.label] for clip in corpus.clips]
    overlapping = _overlapping_labels(corpus.clips, labels) if corpus.marks_events else {}
    if not (separator or has_several or has_empty_list or overlapping):
        clips = [
            replace(clip, label=names_in[clip.label][0]) if clip.label in lists else clip
            for clip in corpus.clips
        ]
        return without_unlabelled(replace(corpus, clips=clips, labels=[]))

    clips = [
        clip.with_labels([*labels[index], *overlapping.get(index, ())])
        for index, clip in enumerate(corpus.clips)
    ]
    if corpus.marks_events:  # one span may have been marked once for each of its classes
        clips = list({(clip.path, clip.start, clip.end): clip for clip in clips}.values())
    return replace(corpus, clips=clips, labels=[])


def without_unlabelled(corpus: Corpus) -> Corpus:
    """Report rows without a label as bad rows, for data in which each clip needs one."""
    bad_rows = [f"{clip.row}: the label is empty" for clip in corpus.clips if not clip.label]
    clips = [clip for clip in corpus.clips if clip.label]
    return replace(corpus, clips=clips, bad_rows=bad_rows + corpus.bad_rows)


def _overlapping_labels(clips: list[Clip], labels: list[list[str]]) -> dict[int, set[str]]:
    """By index, the labels that a clip gains from other sounds that are marked during it."""
    gained = defaultdict[int, set[str]](set)
    ongoing = defaultdict[Path, list[tuple[int, float, float]]](list)
    timed = [(clip.start, clip.end, index) for index, clip in enumerate(clips) if clip.end]
    for start, end, index in sorted(timed):
        earlier = [span for span in ongoing[clips[index].path] if span[2] > start]
        for other, other_start, other_end in earlier:
            shorter = min(end - start, other_end - other_start)
            overlaps = min(end, other_end) - start >= _MIN_OVERLAP * shorter
            if overlaps and set(labels[index]) != set(labels[other]):
                gained[index].update(labels[other])
                gained[other].update(labels[index])
        ongoing[clips[index].path] = [*earlier, (index, start, end)]
    return gained
