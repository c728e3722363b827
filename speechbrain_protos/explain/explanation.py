"""Why a model gave its answer: in named factors if it has them, otherwise in distances."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.explain.contributions import dimension_shares, relevance, support_for
from speechbrain_protos.explain.counterfactuals import (
    edits_in_words,
    label_for,
    try_edits,
    try_silences,
)
from speechbrain_protos.factors.measures import measure
from speechbrain_protos.factors.vocabulary import in_figures
from speechbrain_protos.migrations.results import EXPLANATION_FORMAT
from speechbrain_protos.model.description import Description
from speechbrain_protos.model.model import Model
from speechbrain_protos.model.network import Network
from speechbrain_protos.runtime.factor_coding import Factor, dimension_names, layout_of, spans
from speechbrain_protos.runtime.predictor import Prediction, Predictor

RELIABLE_READOUT = 0.7
MAX_SHOWN_FOR, MAX_SHOWN_AGAINST = 4, 2  # factors that a table shows, and the sentence chooses from
_NEAREST = 5
_UNSURE = 0.5
_MIN_SUPPORT = 0.02  # in log odds; less moves a probability by under half a point


@torch.no_grad()
def explain(
    model: Model,
    predictor: Predictor,
    prediction: Prediction,
    wav: np.ndarray | None,
    edits_stem: Path | None = None,
) -> dict[str, Any]:
    """Explain what `Predictor.predict` gave."""
    network, description, label = model.network, model.description, prediction.likeliest
    embedding = torch.tensor(prediction.embedding, device=network.device)
    explanation = {"format": EXPLANATION_FORMAT, **_answer(network, description, embedding)}
    explanation |= {"start": prediction.start, "end": prediction.end, "warnings": []}
    answer = label_for(model.task, prediction.probabilities)
    explanation |= {"label": answer, "probabilities": prediction.probabilities}
    lead = model.task.for_classes().answer_in_words(np.array([*prediction.probabilities.values()]))
    if description.has_factors:
        lead = lead or f"It sounds like {label}."
        explanation |= _by_factors(network, description, embedding, wav, label)
    else:
        explanation |= _by_distances(network, description, embedding, label)
        if lead:  # the task has said it better
            explanation["sentence"] = ""
    explanation["sentence"] = f"{lead} {explanation['sentence']}".strip()
    explanation |= {"axes": prediction.axes} if prediction.axes else {}
    explanation |= {"nuisances": prediction.nuisances} if prediction.nuisances else {}
    explanation["sentence"] += _places(description, prediction)
    for name, value in prediction.nuisances.items():
        shown = f"{value:.3g}" if isinstance(value, float) else value
        explanation["sentence"] += f" Its {name} sounds like {shown}, which the model allows for."
    if prediction.probability < _UNSURE and answer == label:
        explanation["sentence"] += f" The model is unsure, at {prediction.probability:.0%}."
    if prediction.warning:
        explanation["warnings"].insert(0, f"Do not rely on the label: {prediction.warning}.")
    if wav is None:
        explanation["warnings"].append(
            f"The sound lasts over {description.whole_seconds:.0f} s and was heard in windows. "
            "Explain a shorter part to get measured values, edits and moments."
        )
        return explanation | {"edits": [], "moments": []}
    edits = try_edits(predictor, wav, edits_stem)
    explanation["sentence"] += f" {edits_in_words(answer, edits)}"
    return explanation | {"edits": edits, "moments": try_silences(predictor, wav, prediction)}


def _answer(network: Network, description: Description, embedding: Tensor) -> dict[str, Any]:
    values = network.task.probabilities(network.classify(embedding[None]))[0].tolist()
    probabilities = dict(zip(description.labels, values, strict=True))
    label = label_for(network.task, probabilities)
    return {"label": label, "probability": max(values), "probabilities": probabilities}


def _places(description: Description, prediction: Prediction) -> str:
    """Where the clip lies in the layout, beside the class that it sounds like."""
    label = prediction.likeliest
    sentences = ""
    for factor in layout_of(description.factors):
        places = dict(zip(description.labels, factor.values_for(description.labels), strict=True))
        if factor.is_axis:
            value = prediction.axes[factor.name]
            decimals = max(0, 1 - math.floor(math.log10(factor.std)))  # a tenth of its spread
            beside = "" if places[label] is None else f", where {label} lies at {places[label]:g}"
            sentences += f" Its {factor.name} is {value:.{decimals}f}{beside}."
        elif places[label] is not None:
            group = places[label]
            share = sum(p for name, p in prediction.probabilities.items() if places[name] == group)
            sentences += f" Its {factor.name} is {group}, at {share:.0%}."
    return sentences


def _by_distances(
    network: Network, description: Description, embedding: Tensor, label: str
) -> dict[str, Any]:
    distances = network.prototype_distances(embedding[None]).flatten()
    per_class = len(distances) // len(description.labels)
    ranked = [
        {
            "label": description.labels[index // per_class],
            "prototype": index % per_class + 1,
            "distance": distances[index].item(),
        }
        for index in distances.argsort().tolist()
    ]
    answer = next(entry for entry in ranked if entry["label"] == label)
    rival = next((entry for entry in ranked if entry["label"] != label), answer)

    def name(entry: dict[str, Any]) -> str:
        kind = "the mean" if description.prototypes == "means" else "the prototype"
        return f"{kind if per_class == 1 else 'prototype ' + str(entry['prototype'])} of"

    sentence = (
        f"It sounds like {label}: it lies {answer['distance']:.3g} from {name(answer)} {label}, "
        f"and {rival['distance']:.3g} from the nearest rival, {name(rival)} {rival['label']}."
    )
    if rival["distance"] < answer["distance"]:  # a linear head need not agree with the distances
        sentence = (
            f"It sounds like {label} by its direction alone, so the answer is doubtful: it lies "
            f"nearer to {name(rival)} {rival['label']} ({rival['distance']:.3g}) than to "
            f"{name(answer)} {label} ({answer['distance']:.3g})."
        )
    return {"sentence": sentence, "nearest": ranked[:_NEAREST], "own": answer, "rival": rival}


def _by_factors(
    network: Network,
    description: Description,
    embedding: Tensor,
    wav: np.ndarray | None,
    label: str,
) -> dict[str, Any]:
    labels = description.labels
    count = description.architecture.factor_dim
    matrix = relevance(embedding[None], network.head.calibrated_weight)[0]
    support = support_for(network.task, matrix, labels.index(label))
    named_logits = matrix[:count].sum(dim=0)
    ranked = [labels[index] for index in matrix.sum(dim=0).argsort(descending=True).tolist()]
    rival = next((other for other in ranked if other != label), label)
    named_label = labels[int(named_logits.argmax())] if named_logits.any() else None
    free_share = dimension_shares(network.task, matrix)[count:].sum().item()

    factors: dict[str, dict[str, Any]] = {}
    warnings: list[str] = []
    for factor, span in spans(description.factors):
        name = factor.name
        what_if = {}
        for level, code in zip(factor.levels, factor.level_codes(), strict=True):
            changed = embedding.clone()
            changed[span] = embedding.new_tensor(code)
            what_if[level] = _answer(network, description, changed)
        profile = description.profiles.get(name, ())
        usual = {each: row and row[::2] for each, row in zip(labels, profile, strict=False)}
        factors[name] = row = {
            "words": description.words(name)[0],
            "read": factor.levels[factor.read(embedding[None, span].cpu().numpy())[0]],
            **_measured(factor, description, wav),
            "usual": {each: usual[each] for each in (label, rival) if usual},
            "support": support[span].sum().item(),
            "readout": description.validation_readout.get(name, {}).get("readout"),
            "what_if": what_if,
        }
        if factor.extremeness is not None:
            row["read"] = row["read"] if wav is None and embedding[span].any() else row["measured"]
            ranges = (profile[labels.index(each)] if profile else None for each in (label, rival))
            row["offsets"] = _offsets(row["value"], row["support"], *ranges)
            continue
        if factor.continuous:
            row["read_value"] = factor.values_in(embedding[None, span].cpu().numpy()).item()
            row["value"] = row["value"] if row["measured"] else row["read_value"]
        warnings += filter(None, [_doubt(name, description)])
        if wav is not None and name in description.measured_factors and not row["measured"]:
            warnings.append(
                f"Do not rely on {name}: it can't be measured in this clip, so its reading is a "
                "guess."
            )
    verdict = _verdict(label, named_label, support[:count], support[count:])
    return {
        "sentence": " ".join([*_reasons(factors), verdict]),
        "factors": factors,
        "factors_are_measured": description.measures,
        "named_label": named_label,
        "agrees": named_label == label,
        "named_share": 1 - free_share,
        "free_share": free_share,
        "free_support": support[count:].sum().item(),
        "relevance": {
            "rows": dimension_names(description.factors, len(matrix)),
            "columns": labels,
            "values": matrix.tolist(),
        },
        "warnings": warnings,
    }


def _measured(factor: Factor, description: Description, wav: np.ndarray | None) -> dict[str, Any]:
    unit = description.words(factor.name)[1] or None
    if wav is not None and factor.name in description.measured_factors:
        pitch = description.fit_pitch_range, description.pitch_ceiling
        value = measure(factor.name, wav, SAMPLE_RATE, *pitch)
        if math.isfinite(value):
            level = factor.levels[factor.level_of([value])[0]]
            return {"measured": level, "value": value, "unit": unit}
    return {"measured": None, "value": None, "unit": unit}


def _offsets(value: float | None, support: float, usual: Any, rival: Any) -> bool:
    """Whether a factor's support runs against the two classes' 10th, 50th and 90th percentiles.

    A regression does that to cancel a correlated factor. It is no reason that a listener can check.
    """
    if value is None or not (usual and rival):
        return False
    like_rival = not usual[0] <= value <= usual[2] and abs(value - rival[1]) < abs(value - usual[1])
    return like_rival == (support > 0)


def reading(factor: dict[str, Any]) -> str:
    """Format the model's value for one of an explanation's `factors`."""
    if factor["read"] is None:
        return "missing"
    if "read_value" in factor:
        return f"read as {in_figures(factor['read_value'], unit=factor['unit'])}"
    if factor["read"] != factor["measured"]:
        return f"read as {factor['read']}"
    value = in_figures(factor["value"], unit=factor["unit"])
    return f"{factor['read']} ({value})" if factor["read"][0].isalpha() else value


def _reasons(factors: dict[str, dict[str, Any]]) -> list[str]:
    strongest = sorted(factors.values(), key=lambda factor: -abs(factor["support"]))
    min_support = max(_MIN_SUPPORT, abs(strongest[0]["support"]) / 5)
    clauses = []
    for sign, lead, shown, max_words in (
        (1, "In favour", MAX_SHOWN_FOR, 3),
        (-1, "Against", MAX_SHOWN_AGAINST, 1),
    ):
        supporting = [factor for factor in strongest if sign * factor["support"] > min_support][
            :shown
        ]
        words = [f"{f['words']} {reading(f)}" for f in supporting if not f.get("offsets")]
        if words:
            clauses.append(f"{lead}: {', '.join(words[:max_words])}.")
    return clauses


def _verdict(label: str, named_label: str | None, named: Tensor, free: Tensor) -> str:
    """`named` and `free` are the support of each such dimension."""
    if not len(free):
        return "Nothing but the named factors enters the answer."
    if named_label != label:
        alone = f"would say {named_label}" if named_label else "give no answer"
        return f"The named factors alone {alone}, so the reason lies outside what we can name."
    rest = ", but more of its support has no name" if free.sum() > named.sum().relu() else ""
    return f"The named factors alone give the same answer{rest}."


def _doubt(name: str, description: Description) -> str | None:
    figures = description.validation_readout.get(name, {})
    readout, label_only = figures.get("readout"), figures.get("label_only")
    if readout is None or label_only is None:
        return f"Do not rely on {name}: there were no validation clips to check it on."
    r = figures.get("r")
    if r is not None:
        text = f"Do not rely on {name}: on the validation clips, its reading has an r of {r:.2f}."
        return text if r < RELIABLE_READOUT else None
    if readout < RELIABLE_READOUT or readout < label_only:
        return (
            f"Do not rely on {name}: the model read its level rightly for only {readout:.0%} of "
            f"the validation clips (guessing from the class alone: {label_only:.0%})."
        )
    return None
