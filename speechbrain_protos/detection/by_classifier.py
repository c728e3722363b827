"""Event detection for a model that has no detector, such as one trained without views.

Such a model was trained on no negatives. So only sounds that stand out from the noise floor are
classified, and those with a high out-of-distribution (OOD) score are dropped.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from speechbrain_protos.detection.events import Guess, Guesses, overlap
from speechbrain_protos.runtime import vad
from speechbrain_protos.runtime.predictor import Predictor
from speechbrain_protos.runtime.segmenter import Excerpt
from speechbrain_protos.runtime.spec import ModelSpec
from speechbrain_protos.runtime.vad import FRAME, FRAME_SECONDS

_HOPS = 4  # a window is this many hops long
_FLOOR_SECONDS = 10  # the noise floor is estimated from this much of the preceding audio
_WEIGHT_OF_SURROUNDINGS = 0.75  # how far a low OOD score is raised towards its neighbours' mean
_DEPTH_DB = 25  # an event ends this far below its loudest frame


def guesses(blocks: Iterable[np.ndarray], predictor: Predictor) -> Guesses:
    seconds = predictor.spec.window_seconds
    threshold = predictor.usual_threshold

    def window_guesses() -> Guesses:
        for settled, windows in _windows(blocks, predictor.spec):
            for a in predictor.in_batches(iter(windows), seconds):
                yield Guess(a.start, a.end, a.likeliest, a.probability, a.strangeness)
            yield settled

    smoothed = _smoothed(window_guesses(), reach=seconds)
    return (g for g in smoothed if not isinstance(g, Guess) or g.ood_score <= threshold)


def _windows(
    blocks: Iterable[np.ndarray], spec: ModelSpec
) -> Iterator[tuple[float, list[Excerpt]]]:
    """For each block, yield the earliest start of any later sound, and the windows to classify."""
    size, past = (round(s / FRAME_SECONDS) for s in (spec.window_seconds, _FLOOR_SECONDS))
    hop = max(1, size // _HOPS)
    has_steady_class = spec.input_policy.has_steady_class
    if has_steady_class is None:  # long clips are usually of steady sounds
        has_steady_class = spec.window_seconds >= 2
    room_db = spec.input_policy.room_db if has_steady_class else np.inf
    wav, origin, first = np.empty(0, np.float32), 0, 0  # `wav` starts at the frame `origin`
    powers = vad.band_powers([])

    def window(first: int, at_edge: bool) -> list[Excerpt]:
        last = first + size - origin
        context = powers[max(0, last - size - past) : last]
        power = context[-size:].sum(axis=1)
        if not len(power) or vad.decibels(power.max()) < vad.SILENT_DB:
            return []
        active = vad.contrast(context)[-size:] > vad.CONTRAST_DB
        if active.any():
            active &= power > power[active].max() / 10 ** (_DEPTH_DB / 10)
            # Skip a sound that is off centre, since a neighbouring window covers it better.
            centre = np.average(np.flatnonzero(active), weights=power[active] ** 0.5) / size
            if abs(centre - 0.5) > 0.25 and not at_edge:
                return []
            start, end = _around(active, int(np.argmax(power * active)), 0.3 * size)
        elif vad.decibels(power.mean()) > room_db and (at_edge or first % (_HOPS * hop) == 0):
            start = 0
            end = len(power)
        else:
            return []
        times = (round((first + frame) * FRAME_SECONDS, 2) for frame in (start, end))
        return [Excerpt(next(times), next(times), wav[(last - size) * FRAME : last * FRAME])]

    for block in blocks:
        wav = np.concatenate([wav, block])
        powers = np.concatenate([powers, vad.band_powers([wav[len(powers) * FRAME :]])])
        found = []
        while first + size <= origin + len(powers):
            found += window(first, at_edge=first == 0)
            first += hop
        yield (first - hop) * FRAME_SECONDS, found
        drop = max(0, first - hop - past - origin)
        wav = wav[drop * FRAME :]
        powers = powers[drop:]
        origin = origin + drop
    yield np.inf, window(max(0, origin + len(powers) - size), at_edge=True)


def _around(active: np.ndarray, frame: int, gap: float) -> tuple[int, int]:
    """The stretch of active frames, with no pause over `gap`, that holds `frame`."""
    frames = np.flatnonzero(active)
    parts = np.split(frames, np.flatnonzero(np.diff(frames) > gap) + 1)
    stretch = next(part for part in parts if frame in part)
    return int(stretch[0]), int(stretch[-1]) + 1


def _smoothed(stream: Guesses, reach: float) -> Guesses:
    """Smooth each window's scores with those of the windows within `reach` seconds of it."""
    held: list[Guess] = []
    done = 0
    for item in stream:
        if isinstance(item, Guess):
            held.append(item)
            continue
        while done < len(held) and item > held[done].end + reach:
            yield _in_context(held, done, reach)
            done += 1
        settled = min([item, *(guess.start for guess in held[done:])])
        yield settled
        while done and held[0].end < settled - reach:
            held = held[1:]
            done = done - 1


def _in_context(guesses: list[Guess], index: int, reach: float) -> Guess:
    """Average a window's scores with its neighbours', and raise a low OOD score towards theirs.

    Otherwise one of the many windows of a long unknown sound might pass by chance.
    """
    guess = guesses[index]
    beside = [g for g in guesses[max(0, index - 1) : index + 2] if overlap(g, guess) > 0]
    probability, ood_score = np.mean([g[3:] for g in beside], axis=0).tolist()
    around = np.mean([g.ood_score for g in guesses if overlap(g, guess) > -reach])
    ood_score += _WEIGHT_OF_SURROUNDINGS * max(0.0, float(around) - ood_score)
    return guess._replace(probability=probability, ood_score=ood_score)
