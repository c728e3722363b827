"""Changes to the audio that a listener could name, and the spans that can be silenced."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import av
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from speechbrain_protos.audio import SAMPLE_RATE, resample

_MOST_SPANS, _SHORTEST_SPAN = 10, 0.1  # seconds
_FADE = 80  # samples; a sudden cut would be a click, and the model would answer to that


def _faster(wav: Tensor, factor: float) -> Tensor:
    """At the same pitch, by FFmpeg's overlap-add, which needs no voice."""
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=SAMPLE_RATE, format="flt", layout="mono")
    graph.link_nodes(source, graph.add("atempo", str(factor)), graph.add("abuffersink")).configure()
    samples = pad(wav, (0, SAMPLE_RATE // 2)).numpy()  # silence pushes the end through
    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.sample_rate = SAMPLE_RATE
    graph.push(frame)
    graph.push(None)
    wanted, pieces = max(1, round(len(wav) / factor)), list[np.ndarray]()
    while sum(map(len, pieces)) < wanted:
        pieces.append(graph.pull().to_ndarray()[0])
    return torch.from_numpy(np.concatenate(pieces)[:wanted])


def _higher(wav: Tensor, factor: float) -> Tensor:
    """At the same speed. The whole spectrum moves, as for a smaller speaker or source."""
    return _faster(resample(wav, round(SAMPLE_RATE * factor)), 1 / factor)


def _louder(wav: Tensor, decibels: float) -> Tensor:
    return wav * 10 ** (decibels / 20)


def _brighter(wav: Tensor, decibels: float) -> Tensor:
    """Tilted by `decibels` an octave from 250 Hz to 4 kHz, at the same power."""
    octaves = (torch.fft.rfftfreq(len(wav), 1 / SAMPLE_RATE).clamp(250, 4_000) / 1_000).log2()
    tilted = torch.fft.irfft(torch.fft.rfft(wav) * 10 ** (decibels * octaves / 20), len(wav))
    return tilted * wav.norm() / tilted.norm().clamp(min=1e-12)


EDITS: dict[str, tuple[str, Callable[[Tensor], Tensor]]] = {
    "higher": ("by 4 semitones", partial(_higher, factor=1.25)),
    "lower": ("by 4 semitones", partial(_higher, factor=0.8)),
    "louder": ("by 10 dB", partial(_louder, decibels=10)),
    "softer": ("by 10 dB", partial(_louder, decibels=-10)),
    "faster": ("1.25 times", partial(_faster, factor=1.25)),
    "slower": ("0.8 times", partial(_faster, factor=0.8)),
    "brighter": ("by 4 dB an octave", partial(_brighter, decibels=4)),
    "darker": ("by 4 dB an octave", partial(_brighter, decibels=-4)),
}


def edited(wav: Tensor) -> dict[str, Tensor]:
    """Each edit of samples at 16 kHz. The same samples always give the same edits."""
    return {name: edit(wav) for name, (_, edit) in EDITS.items()}


def equal_spans(samples: int) -> list[tuple[int, int]]:
    """
    >>> equal_spans(4_000)
    [(0, 2000), (2000, 4000)]
    """
    count = min(_MOST_SPANS, max(1, int(samples / SAMPLE_RATE / _SHORTEST_SPAN)))
    return list(pairwise(n * samples // count for n in range(count + 1)))


def silenced(wav: Tensor, first: int, last: int) -> Tensor:
    place = torch.arange(len(wav))
    return wav * (torch.maximum(first - place, place - last + 1) / _FADE).clamp(0, 1)
