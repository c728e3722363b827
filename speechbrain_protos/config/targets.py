"""`--targets`, as edits to a recipe that was written for classes."""

from collections.abc import Collection, Mapping
from typing import Any

from speechbrain_protos.config import objectives, parts
from speechbrain_protos.config.document import Document
from speechbrain_protos.config.settings import Settings

# Noise changes a rating of quality, a mask a loudness, and trimming a duration.
_UNCHANGED_CLIPS = {"views": 0, "find_sound": False, "balance": False}
_UNCHANGED_CLIPS |= {"frequency_mask": 0, "time_mask": 0, "time_shift": 0, "noise": 0}
_ABOUT_EPOCHS = {"init_from", "test_epoch", "sentence_len", "min_batches", "ckpt_interval_steps"}
_SUIT_RIDGE = Settings.model_fields.keys() - _ABOUT_EPOCHS
_SUIT_RIDGE |= {"encoder", "encoder_source", "encoder_options", "tiny", "freeze", "nuisance"}
_SUIT_RIDGE |= {"penalty", "num_workers"}


def is_best_solved(preset: Document, keys: Collection[str], values: Mapping[str, Any]) -> bool:
    """On a frozen encoder `ridge` predicts numbers best, unless the user's keys ask for epochs."""
    is_frozen = values.get("freeze", preset.value("freeze"))
    return bool(values.get("targets") and is_frozen and set(keys) <= _SUIT_RIDGE)


def set_targets(recipe: Document, values: Mapping[str, Any]) -> None:
    """Replace the pull towards classes. Any other loss stays, and may be refused."""
    if not (values.keys() & {"targets", "objective"} and recipe.value("targets")):
        return
    if "targets" in values:
        for key, value in _UNCHANGED_CLIPS.items():
            if key in recipe and key not in values:
                recipe.set(key, value)
    if recipe.class_name("compute_cost") == "PrototypeLoss" and not objectives.has_factors(recipe):
        parts.add_part(recipe, "targets")
        if recipe.class_name("solver") == "solve_ridge":
            parts.add_part(recipe, "target_ridge")
