"""The YAML files of runs before format 5 and of recipes before format 3, which were not whole.

Their defaults lay beside them, in `run.json` or `recipe.json`. With those written out, such a file
is a short one that states every setting, and a preset completes it as it does any other.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from speechbrain_protos.files import read_json

if TYPE_CHECKING:
    from speechbrain_protos.config.document import Document

# The value that each setting had in runs that did not store it.
_FORMER_DEFAULTS: dict[str, Any] = {
    "find_sound": False,
    "views": 0,
    "balance": False,
    "center_rate": None,
    "pitch_ceiling": 0,
    "encoder_options": {},
    "decoupled_decay": True,
    "number_of_epochs": 25,
    "encoder_source": None,
    "nuisance": [],
}
# These were objects, or digests of what a setting named.
_NOT_PLAIN = {"data", "codebook", "processes", "layout", "measures", "modules", "factor_measures"}
_OBJECTS = ["embedding_model", "compute_features", "mean_var_norm", "classifier", "prototypes"]
_OBJECTS += ["compute_cost", "loss", "wav_augment", "fea_augment", "opt_class", "lr_annealing"]
_OBJECTS += ["corpus", "epoch_counter", "train_logger", "checkpointer", "modules"]
_ENCODERS = {"ast": "AST", "beats": "BEATs", "ecapa": "ECAPA", "wav2vec2": "Wav2Vec2"}
_ENCODERS |= {"whisper": "Whisper"}
_AST_OPTIONS = ("centre_crop", "mask_before_norm")
_PULLED = ("prototypes", "factors", "joint", "named")


class Stored(NamedTuple):
    run_format: int
    settings: dict[str, Any]  # the plain value of each setting that the record has


def stored_settings(folder: Path, file: "Document") -> Stored | None:
    """What lies beside a `hyperparams.yaml`, if it is of a run or a recipe of that time."""
    for name, key, first_whole in (("run.json", "identity", 5), ("recipe.json", "settings", 3)):
        if (folder / name).is_file():
            record = read_json(folder / name)
            if record["format"] >= first_whole:
                return None
            # Recipes of format 1 came with runs of formats 2 and 3.
            run_format = record["format"] + (2 if name == "recipe.json" else 0)
            return Stored(run_format, _settings(record[key], record.get("defaults"), file))
    return None


def as_stated(file: "Document", stored: Stored) -> dict[str, Any]:
    """The values that a command which resumes the run may state."""
    return stored.settings | {key: file.plain_or_line(key) for key in file if not file.is_null(key)}


def comparable_settings(was: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """The changed keys of such a recipe's record that mean in today's what they meant there."""
    rewritten = {*_OBJECTS, "encoder", "embedding_dim", "weight", "factor_weight"}
    shared = [name for name in was if name in now and name not in rewritten]
    return [name for name in shared if str(was[name]) != str(now[name])]  # some were kept as text


def as_short_file(file: "Document", stored: Stored) -> "Document":
    short = file.copy()
    settings = stored.settings
    if "loss" in short and short.is_null("compute_cost"):
        short.move("loss", "compute_cost")
    short.remove(*filter(short.is_null, _OBJECTS), *_AST_OPTIONS)
    # The run had made these itself.
    own_parts = ("embedding_model", "classifier", "compute_cost")
    short.remove_arguments("modules", *own_parts, "compute_features", "mean_var_norm")
    short.remove_arguments("checkpointer", *own_parts, "prototypes", under="recoverables")
    if short.is_ours("lr_annealing"):
        short.remove_arguments("checkpointer", "lr_annealing", under="recoverables")
    for name, value in settings.items():
        if name not in short or name == "encoder_options":
            short.set(name, value)
    if "opt_class" in short:
        short.remove("decoupled_decay")
    if short.value("views") == 1:  # a single view was never padded
        short.set("views", [0])
    _write_encoder(short, settings)
    _keep_joint_prototypes(short)
    _keep_pull(short, stored.run_format)
    # From format 2 on, a loss of the user's own chose its head.
    if (
        "compute_cost" in short
        and short.value("objective") == "prototypes"
        and stored.run_format > 1
    ):
        short.remove("objective")
    return short


def keep_full_strength(whole: "Document") -> None:
    """The default pull was as strong for several labels as for one."""
    if whole.class_name("compute_cost") == "PrototypeLoss" and whole.arguments("compute_cost"):
        whole.set_arguments("compute_cost", "strength: 1.0")


def _settings(
    record: Mapping[str, Any], defaults: Mapping[str, Any] | None, file: "Document"
) -> dict[str, Any]:
    plain = {
        name: value
        for name, value in record.items()
        if name not in {*_NOT_PLAIN, *_OBJECTS} and " " not in name
        if not (isinstance(value, str) and ("!" in value or value == "the embedding_model"))
    }
    if defaults is not None:  # a user's own keys are in the record as text, and in the file
        stated = {name: plain[name] for name in ("encoder", "encoder_options") if name in plain}
        return {k: v for k, v in defaults.items() if k not in _OBJECTS} | stated
    settings = _FORMER_DEFAULTS | plain
    if settings.get("objective") == "named" and str(record.get("measures", "")).count(",") > 3:
        settings["factors"] = ["speech", "sound"]
    if not file.is_null("opt_class") and "schedule" not in file:
        settings["schedule"] = "constant"
    options = {name: True for name in _AST_OPTIONS if settings.pop(name, False)}
    if settings.get("encoder") == "ast":
        settings["encoder_options"] = settings["encoder_options"] | options
    return settings


def _write_encoder(short: "Document", settings: Mapping[str, Any]) -> None:
    """Every encoder was followed by a projection, if only by one that changed nothing."""
    if "compute_features" in short:
        short.move("embedding_model", "embedding_lobe")
        short.substitute("<embedding_model>", "<embedding_lobe>")
        norm = ", mean_var_norm: !ref <mean_var_norm>" if "mean_var_norm" in short else ""
        short.put(
            "encoder: !new:speechbrain_protos.encoders.LobeEncoder\n    {compute_features: !ref "
            f"<compute_features>, embedding_model: !ref <embedding_lobe>{norm}}}"
        )
    elif "embedding_model" in short:
        short.move("embedding_model", "encoder")
        short.substitute("<embedding_model", "<encoder")
    elif short.value("encoder") is None:  # that of `init_from`
        short.set("encoder", "ecapa")
    elif not short.makes_object("encoder"):
        name = _ENCODERS[short.value("encoder")]
        short.put(f"encoder: !new:speechbrain_protos.encoders.{name}Encoder")
    if short.value("freeze") and settings.get("encoder") in _ENCODERS:
        # A frozen encoder with random weights had one seed, and is in no checkpoint.
        short.put("__set_seed: !apply:torch.manual_seed [0]")
    if short.is_ours("fea_augment") and short.class_name("fea_augment") == "SpecAugment":
        short.set_arguments("fea_augment", "mask_value: !ref <encoder.mask_value>")


def _keep_joint_prototypes(short: "Document") -> None:
    """`factors` with `ClassPrototypes` trained as `joint`, with its own embedding size."""
    if (short.value("objective"), short.class_name("prototypes")) != ("factors", "ClassPrototypes"):
        return
    short.set("objective", "joint")
    if short.value("embedding_dim") == "auto" and short.is_null("free_dim"):
        short.put("free_dim: !apply:max [7, !ref <out_n_neurons>]")


def _keep_pull(short: "Document", run_format: int) -> None:
    """Before format 4 a pull with no weight had 1/k, and in format 4 so had one with a scale."""
    scale = short.arguments("prototypes").get("scale")
    has_scale = scale is not None and scale.tag != "!ref" and scale.value not in ("", "null")
    if run_format == 4 and not has_scale:
        return  # the key `scale` does this by itself
    if "compute_cost" not in short:
        if short.is_null("weight") and short.value("objective") in _PULLED:
            short.set("weight", "1/k")
    elif short.class_name("compute_cost") == "PrototypeLoss" and short.arguments("compute_cost"):
        weight = short.arguments("compute_cost").get("weight")
        if weight is None or (weight.value == "<weight>" and short.is_null("weight")):
            short.set_arguments("compute_cost", "weight: 1/k")
