"""Explain any kind of model by editing the audio and predicting again."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import av
import numpy as np
import soundfile
import torch

from speechbrain_protos.audio import SAMPLE_RATE, resample
from speechbrain_protos.files import atomic_file
from speechbrain_protos.runtime.predictor import Prediction, Predictor
from speechbrain_protos.runtime.segmenter import Excerpt
from speechbrain_protos.tasks.base import Task

_MAX_SPANS, _SHORTEST_SPAN = 10, 0.1  # seconds
_FADE = 80  # samples; a sudden cut would click, and the model would react to that


def _faster(wav: np.ndarray, factor: float) -> np.ndarray:
    """Speed up at the same pitch, with FFmpeg's overlap-add, which works on any sound."""
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=SAMPLE_RATE, format="flt", layout="mono")
    graph.link_nodes(source, graph.add("atempo", str(factor)), graph.add("abuffersink")).configure()
    samples = np.pad(wav, (0, SAMPLE_RATE // 2))  # silence pushes the end through
    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.sample_rate = SAMPLE_RATE
    graph.push(frame)
    graph.push(None)
    wanted = max(1, round(len(wav) / factor))
    pieces = list[np.ndarray]()
    while sum(map(len, pieces)) < wanted:
        pieces.append(graph.pull().to_ndarray()[0])
    return np.concatenate(pieces)[:wanted]


def _higher(wav: np.ndarray, factor: float) -> np.ndarray:
    """Raise the pitch at the same speed. The whole spectrum moves, as for a smaller source."""
    return _faster(resample(wav, round(SAMPLE_RATE * factor)), 1 / factor)


def _louder(wav: np.ndarray, decibels: float) -> np.ndarray:
    return wav * 10 ** (decibels / 20)


def _brighter(wav: np.ndarray, decibels: float) -> np.ndarray:
    """Tilted by `decibels` an octave from 250 Hz to 4 kHz, at the same power."""
    octaves = np.log2(np.fft.rfftfreq(len(wav), 1 / SAMPLE_RATE).clip(250, 4_000) / 1_000)
    tilted = np.fft.irfft(np.fft.rfft(wav) * 10 ** (decibels * octaves / 20), len(wav))
    return tilted * np.linalg.norm(wav) / max(float(np.linalg.norm(tilted)), 1e-12)


EDITS: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "higher": ("by 4 semitones", partial(_higher, factor=1.25)),
    "lower": ("by 4 semitones", partial(_higher, factor=0.8)),
    "louder": ("by 10 dB", partial(_louder, decibels=10)),
    "softer": ("by 10 dB", partial(_louder, decibels=-10)),
    "faster": ("1.25 times", partial(_faster, factor=1.25)),
    "slower": ("0.8 times", partial(_faster, factor=0.8)),
    "brighter": ("by 4 dB an octave", partial(_brighter, decibels=4)),
    "darker": ("by 4 dB an octave", partial(_brighter, decibels=-4)),
}


def edited(wav: np.ndarray) -> dict[str, np.ndarray]:
    """Each edit of samples at 16 kHz. The same samples always give the same edits."""
    return {name: edit(wav).astype(np.float32) for name, (_, edit) in EDITS.items()}


def equal_spans(samples: int) -> list[tuple[int, int]]:
    """
    >>> equal_spans(4_000)
    [(0, 2000), (2000, 4000)]
    """
    count = min(_MAX_SPANS, max(1, int(samples / SAMPLE_RATE / _SHORTEST_SPAN)))
    return list(pairwise(n * samples // count for n in range(count + 1)))


def silenced(wav: np.ndarray, first: int, last: int) -> np.ndarray:
    place = np.arange(len(wav))
    return wav * (np.maximum(first - place, place - last + 1) / _FADE).clip(0, 1)


def label_for(task: Task, probabilities: Mapping[str, float]) -> str:
    """The model's answer, even for a clip that it would reject."""
    return ";".join(task.answer(np.array([*probabilities.values()]))) or "none"


def try_edits(predictor: Predictor, wav: np.ndarray, stem: Path | None) -> list[dict[str, Any]]:
    """What `predict` says of each edit. With a `stem`, they are kept as STEM-EDIT.wav."""
    edits = edited(wav)
    rows = []
    for (name, samples), answer in zip(
        edits.items(), predictor.predict_samples(edits.values()), strict=True
    ):
        path = stem and stem.with_name(f"{stem.name}-{name}.wav")
        if path:
            with atomic_file(path) as partial:  # as floats, so that a louder one does not clip
                soundfile.write(partial, samples, SAMPLE_RATE, "FLOAT", format="WAV")
        rows.append(
            {
                "name": name,
                "label": label_for(predictor.task, answer.probabilities),
                "probability": answer.probability,
                "probabilities": answer.probabilities,
                "path": path and str(path),
            }
        )
    return rows


def try_silences(
    predictor: Predictor, wav: np.ndarray, prediction: Prediction
) -> list[dict[str, float]]:
    """Silence each span in turn, and return the log odds that the prediction loses."""
    spans = equal_spans(len(wav))
    seconds = len(wav) / SAMPLE_RATE
    changed = (Excerpt(0, seconds, silenced(wav, *span)) for span in spans)
    whole, *others = (
        _log_odds(predictor, answer, prediction.likeliest)
        for answer in (prediction, *predictor.in_batches(changed, seconds))
    )
    return [
        {
            "start": prediction.start + first / SAMPLE_RATE,
            "end": min(prediction.end, prediction.start + last / SAMPLE_RATE),
            "support": whole - other,
        }
        for (first, last), other in zip(spans, others, strict=True)
    ]


def edits_in_words(label: str, edits: list[dict[str, Any]]) -> str:
    """
    >>> edits_in_words("sad", [{"name": "higher", "label": "calm"}])
    'Made higher, it sounds like calm.'
    """
    names: dict[str, list[str]] = {}
    for edit in edits:
        if edit["label"] != label:
            names.setdefault(edit["label"], []).append(edit["name"])
    changes = [
        f"Made {', '.join([*tried[:-2], ' or '.join(tried[-2:])])}, it sounds like {other}."
        for other, tried in names.items()
    ]
    return " ".join(changes) or "No edit of pitch, level, speed or brightness changes the answer."


def _log_odds(predictor: Predictor, answer: Prediction, label: str) -> float:
    """Compute log odds from the logits, since a probability near 1 has lost its precision."""
    (logits,), _ = predictor.backend.decide(answer.embedding[None])
    index = predictor.spec.labels.index(label)
    return float(predictor.task.for_classes().log_odds(torch.from_numpy(logits), index))
