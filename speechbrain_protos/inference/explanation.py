"""Why a model gave its answer: in named factors if it has them, otherwise in distances."""

import math
from typing import Any

from torch import Tensor

from speechbrain_protos.analysis.contributions import dimension_shares, relevance, support_for
from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.factors.coding import Factor, dimension_names, spans
from speechbrain_protos.factors.measures import UNITS, built_in_measures
from speechbrain_protos.model.description import Description
from speechbrain_protos.model.heads import LinearHead
from speechbrain_protos.model.network import Network

EXPLANATION_FORMAT = 1
RELIABLE_READOUT = 0.7
_NEAREST = 5
_LEAST_SUPPORT = 0.02  # in log odds; less moves a probability by under half a point


def explain(
    network: Network, description: Description, embedding: Tensor, wav: Tensor | None
) -> dict[str, Any]:
    """Explain one embedding [k]. With its `wav`, the factors are also measured."""
    explanation = {"format": EXPLANATION_FORMAT, **_answer(network, description, embedding)}
    explanation["warnings"] = []
    if description.factors:
        return explanation | _by_factors(network, description, embedding, wav, explanation["label"])
    return explanation | _by_distances(network, description, embedding, explanation["label"])


def _answer(network: Network, description: Description, embedding: Tensor) -> dict[str, Any]:
    probabilities = network.head(embedding[None])[0].softmax(dim=0)
    return {
        "label": description.labels[int(probabilities.argmax())],
        "probability": probabilities.max().item(),
        "probabilities": dict(zip(description.labels, probabilities.tolist(), strict=True)),
    }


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
    own = next(entry for entry in ranked if entry["label"] == label)
    rival = next(entry for entry in ranked if entry["label"] != label)

    def name(entry: dict[str, Any]) -> str:
        kind = "the mean" if description.prototypes == "means" else "the prototype"
        return f"{kind if per_class == 1 else 'prototype ' + str(entry['prototype'])} of"

    sentence = (
        f"It sounds like {label}: it lies {own['distance']:.3g} from {name(own)} {label}, and "
        f"{rival['distance']:.3g} from the nearest rival, {name(rival)} {rival['label']}."
    )
    if rival["distance"] < own["distance"]:  # a linear head need not agree with the distances
        sentence = (
            f"It sounds like {label} by its direction alone, so the answer is doubtful: it lies "
            f"nearer to {name(rival)} {rival['label']} ({rival['distance']:.3g}) than to "
            f"{name(own)} {label} ({own['distance']:.3g})."
        )
    return {"sentence": sentence, "nearest": ranked[:_NEAREST], "own": own, "rival": rival}


def _by_factors(
    network: Network, description: Description, embedding: Tensor, wav: Tensor | None, label: str
) -> dict[str, Any]:
    assert isinstance(network.head, LinearHead)
    architecture = description.architecture
    matrix = relevance(embedding[None], network.head.calibrated_weight)[0]
    support = support_for(matrix, description.labels.index(label))
    named_share = dimension_shares(matrix)[: architecture.factor_dim].sum().item()

    factors: dict[str, dict[str, Any]] = {}
    for factor, span in spans(description.factors):
        what_if = {}
        for level, code in zip(factor.levels, factor.level_codes(), strict=True):
            changed = embedding.clone()
            changed[span] = embedding.new_tensor(code)
            what_if[level] = _answer(network, description, changed)
        factors[factor.name] = {
            "read": factor.levels[factor.read(embedding[None, span].cpu().numpy())[0]],
            **_measured(factor, description, wav),
            "support": support[span].sum().item(),
            "readout": description.validation_readout.get(factor.name, {}).get("readout"),
            "what_if": what_if,
        }
    warnings = [text for name in factors if (text := _doubt(name, description))]
    warnings += [
        f"Do not rely on {name}: it can't be measured in this clip, so its reading is a guess."
        for name in description.measured_factors
        if wav is not None and factors[name]["measured"] is None
    ]
    return {
        "sentence": _sentence(label, factors, named_share),
        "factors": factors,
        "named_share": named_share,
        "free_share": 1 - named_share,
        "relevance": {
            "rows": dimension_names(description.factors, architecture.dim),
            "columns": description.labels,
            "values": matrix.tolist(),
        },
        "warnings": warnings,
    }


def _measured(factor: Factor, description: Description, wav: Tensor | None) -> dict[str, Any]:
    if wav is not None and factor.name in description.measured_factors:
        measure = built_in_measures(description.fit_pitch_range)[factor.name]
        if math.isfinite(value := measure(wav.numpy(), SAMPLE_RATE)):
            level = factor.levels[factor.level_of([value])[0]]
            return {"measured": level, "value": value, "unit": UNITS[factor.name]}
    return {"measured": None, "value": None, "unit": None}


def _sentence(label: str, factors: dict[str, dict[str, Any]], named_share: float) -> str:
    strongest_first = sorted(factors.items(), key=lambda item: -abs(item[1]["support"]))
    clauses = []
    for sign, lead in ((1, "In favour"), (-1, "Against")):
        reasons = [
            f"{name.replace('_', ' ')} read as {factor['read']}"
            for name, factor in strongest_first
            if sign * factor["support"] > _LEAST_SUPPORT
        ]
        if reasons:
            clauses.append(f"{lead}: {', '.join(reasons)}.")
    return " ".join(
        [
            f"It sounds like {label}.",
            *clauses,
            f"The named factors carry {named_share:.0%} of the evidence, and the free dimensions "
            f"{1 - named_share:.0%}.",
        ]
    )


def _doubt(name: str, description: Description) -> str | None:
    figures = description.validation_readout.get(name, {})
    readout, label_only = figures.get("readout"), figures.get("label_only")
    if readout is None or label_only is None:
        return f"Do not rely on {name}: there were no validation clips to check it on."
    if readout < RELIABLE_READOUT or readout < label_only:
        return (
            f"Do not rely on {name}: the model read its level rightly for only {readout:.0%} of "
            f"the validation clips (guessing from the class alone: {label_only:.0%})."
        )
    return None
