"""Decoding the clips of one file, to learn whether they can be trained on."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from speechbrain_protos.audio import SAMPLE_RATE, AudioError, Recording, duration, is_longer_than
from speechbrain_protos.corpora.records import Clip
from speechbrain_protos.files import file_digest

MAX_CLIP_SECONDS = 600
_ROUNDING_SECONDS = 0.02  # a segment's end may overshoot its file by this much
_SLACK_SECONDS = 0.1  # between two programs' lengths for the same file
_FRAME = 512


@dataclass
class CheckedFile:
    outcomes: list[Clip | str] = field(default_factory=list)  # a clip, or why it is bad
    cut_off: bool = False
    unheard: list[Clip] = field(default_factory=list)  # most of their energy is above 8 kHz


def check_file(clips: list[Clip]) -> CheckedFile:
    """Check clips that share a path."""
    path, checked = clips[0].path, CheckedFile()
    try:
        clips = list(map(_within_stated_length, clips))
        length = duration(path) if any(c.start or c.end is not None for c in clips) else None
    except AudioError as error:
        return CheckedFile([error.reason] * len(clips))
    digest = ""
    for clip in clips:
        try:
            if isinstance(outcome := _check_clip(clip, length, checked), Clip):
                digest = digest or file_digest(path)  # only now, so that a refusal is quick
                outcome = replace(outcome, digest=digest)
        except (AudioError, OSError) as error:
            outcome = error.reason if isinstance(error, AudioError) else str(error)
        checked.outcomes.append(outcome)
    return checked


def _within_stated_length(clip: Clip) -> Clip:
    if clip.stated_seconds and is_longer_than(clip.path, clip.stated_seconds + _SLACK_SECONDS):
        return replace(clip, end=clip.stated_seconds)
    return clip


def _check_clip(clip: Clip, length: float | None, checked: CheckedFile) -> Clip | str:
    """`length` is the file's, and is needed only for a segment."""
    with Recording(clip.path) as recording:
        rate, stated_rate = recording.rate, recording.stated_rate
        unit = stated_rate if clip.in_samples else 1
        start, end = clip.start / unit, None if clip.end is None else clip.end / unit
        last = (length or recording.seconds) if end is None else end
        if length and last is not None and not _is_inside(start, last, length):
            return (
                f"the segment from {start:g} to {last:g} s is not inside the file's {length:g} s; "
                "if the file is already cut to it, remove the columns of times"
            )
        if last is not None and last - start > MAX_CLIP_SECONDS:
            return _too_long(f"{last - start:.0f}")

        first = round(start * rate)
        stop = first + MAX_CLIP_SECONDS * rate + 1 if end is None else round(end * rate)
        if stated_rate > SAMPLE_RATE:
            count, high_share = _count_and_high_share(recording.blocks(first, stop), rate)
        else:
            count, high_share = recording.count(first, stop), 0.0
        seconds = count / rate
        if end is None and seconds > MAX_CLIP_SECONDS:
            return _too_long(f"over {MAX_CLIP_SECONDS}")
        if end is not None and seconds < end - start - _SLACK_SECONDS:
            return f"the file is cut off before the segment's end, {end:g} s"
        if not count:
            return "it is empty: no samples could be decoded"
        checked.cut_off = checked.cut_off or recording.seems_cut_off()
    checked.unheard += [clip] * (high_share > 0.5)
    return replace(
        clip,
        start=start,
        end=end,
        in_samples=False,
        seconds=seconds,
        sample_rate=stated_rate,
    )


def _is_inside(start: float, end: float, length: float) -> bool:
    return 0 <= start < min(end, length) and end <= length + _ROUNDING_SECONDS


def _too_long(seconds: str) -> str:
    return (
        f"it lasts {seconds} s, and the limit for a training clip is {MAX_CLIP_SECONDS} s; "
        "cut it up with the columns start and end"
    )


def _count_and_high_share(blocks: Iterable[np.ndarray], rate: int) -> tuple[int, float]:
    """How many samples there are, and the share of their energy that resampling removes."""
    count, power = 0, torch.zeros(_FRAME // 2 + 1, dtype=torch.float64)
    for block in blocks:
        count += len(block)
        if whole := len(block) // _FRAME * _FRAME:
            frames = torch.from_numpy(block[:whole]).reshape(-1, _FRAME)
            power += torch.view_as_real(torch.fft.rfft(frames)).square().sum(dim=0).sum(dim=1)
    total = float(power[1:].sum())  # a constant offset is no sound
    return count, float(power[_FRAME * SAMPLE_RATE // 2 // rate + 1 :].sum()) / (total or 1)
