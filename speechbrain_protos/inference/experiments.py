"""Changing the audio and asking the model again, which explains a model of any kind."""

from pathlib import Path
from typing import Any

import soundfile
import torch
from torch import Tensor

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.files import atomic_file
from speechbrain_protos.inference.edits import edited, equal_spans, silenced
from speechbrain_protos.inference.listening import Excerpt
from speechbrain_protos.inference.predictor import Prediction, Predictor


def try_edits(predictor: Predictor, wav: Tensor, stem: Path | None) -> list[dict[str, Any]]:
    """What `predict` says of each edit. With a `stem`, they are kept as STEM-EDIT.wav."""
    edits, rows = edited(wav), []
    for name, (samples, answer) in zip(edits, predictor.predict_all(edits.values()), strict=True):
        if path := stem and stem.with_name(f"{stem.name}-{name}.wav"):
            with atomic_file(path) as partial:  # as floats, so that a louder one does not clip
                soundfile.write(partial, samples.numpy(), SAMPLE_RATE, "FLOAT", format="WAV")
        rows.append(
            {
                "name": name,
                "label": answer.likeliest,
                "probability": answer.probability,
                "probabilities": answer.probabilities,
                "path": path and str(path),
            }
        )
    return rows


def try_silences(predictor: Predictor, wav: Tensor, heard: Prediction) -> list[dict[str, float]]:
    """Each span, in the recording's time, with the log odds that the answer loses without it."""
    spans, seconds = equal_spans(len(wav)), len(wav) / SAMPLE_RATE
    changed = (Excerpt(0, seconds, silenced(wav, *span)) for span in spans)
    whole, *others = (
        _log_odds(predictor, answer, heard.likeliest)
        for answer in (heard, *predictor.in_batches(changed, seconds))
    )
    return [
        {
            "start": heard.start + first / SAMPLE_RATE,
            "end": min(heard.end, heard.start + last / SAMPLE_RATE),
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
        f"Made {', '.join([*own[:-2], ' or '.join(own[-2:])])}, it sounds like {other}."
        for other, own in names.items()
    ]
    return " ".join(changes) or "No edit of pitch, level, speed or brightness changes the answer."


def _log_odds(predictor: Predictor, answer: Prediction, label: str) -> float:
    """From the logits, since a probability near 1 has no digits left."""
    embedding = torch.tensor(answer.embedding[None], device=predictor.device)
    logits, index = predictor.network.head(embedding)[0], predictor.description.labels.index(label)
    return (logits[index] - torch.cat([logits[:index], logits[index + 1 :]]).logsumexp(0)).item()
