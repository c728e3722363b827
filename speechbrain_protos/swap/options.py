"""The swap's options. `PrototypeSwap`'s arguments, the flags and the reference come from these.

The text under a name is its entry in `--help`, which must not wait for torch.
"""

from collections.abc import Mapping
from os import PathLike
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.factors.measures import BUILT_IN

NONE = "none"
ADDED = ("prototypes", "center", "opl", "factors", "joint")  # these add to the recipe's loss
REPLACING = ("ce", "focal")
SUPPORTED = (*ADDED, *REPLACING, NONE)
WITH_ANY_OBJECTIVE = {"loss", "nuisance"}  # the options that every one but none has a use for
OWN_PARTS = ("prototypes", "loss")  # these take objects, so they have no flags

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class SwapOptions(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    objective: str = "prototypes"
    """prototypes, center, opl, factors or joint are added to the recipe's loss; ce or focal replace
    its classification loss; none only watches"""
    classifier: str | None = None
    """the name in `modules` whose input is the embedding, or a layer inside one, such as
    classifier.out; by default classifier, output_mlp, or a Sequential's last layer"""
    label_key: str | None = None
    """the batch's key for the encoded labels; by default the one that trains the classifier"""
    codebook: Any = "auto"
    """auto, orthogonal, jlt, simplex, spread, nonnegative, the folder of a model or run, or a .npy
    file; in YAML, also a mapping from class to row"""
    layout: Any = None
    """a table that places each class on named axes and in groups; in YAML, also a mapping"""
    scale: Annotated[Amount, Field(gt=0)] | Literal["sqrt_k"] | None = None
    """the prototypes' length: a number, or sqrt_k; giving it selects the paper's loss"""
    weight: Amount | Literal["1/k"] | None = None
    """of the added term: a number, or 1/k; giving it selects the paper's loss"""
    nuisance: tuple[str, ...] = ()
    """the manifest's columns, such as the recorder, that the class must not be learnt from"""
    seed: int = 0
    """fixes the codebook"""
    factors: tuple[str, ...] = BUILT_IN
    """measures or the manifest's columns, separated by commas; by default pitch_median, pitch_std
    and loudness"""
    factor_levels: int = 3
    """how many levels a numeric factor is cut into; by default 3"""
    factor_weight: Amount | None = None
    """the weight on the factors' and the layout's dimensions; by default 1, or weight if given"""
    audio_key: str = "sig"
    """the batch's key for the waveform, at the recipe's sample_rate or 16 kHz; by default sig"""
    cosine_scale: Amount | None = None
    """turns the classifier's cosines into logits; by default the scale of the recipe's AAM"""
    cache_folder: str | None = None
    """keeps measured factors, and codebooks that are slow to build; by default as for train"""
    prototypes: Any = None
    """in YAML, a prototype extractor of your own"""
    loss: Any = None
    """in YAML, a loss of your own, in place of the objective's"""

    @classmethod
    def of(cls, **given: Any) -> "SwapOptions":
        """Parse options from values or command-line text. None leaves an option at its default."""
        unknown = [name for name in given if name not in cls.model_fields]
        if unknown:
            raise unknown_name("option of the swap", unknown[0], cls.model_fields)
        if given.get("objective", NONE) is None:  # as some tools read the word none
            given["objective"] = NONE
        given = {name: str(v) if isinstance(v, PathLike) else v for name, v in given.items()}
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            reason = error.errors()[0]["msg"]
            raise InputError(f"{name} can't be {given[name]!r}: {reason.lower()}.") from None

    @field_validator("factors", "nuisance", mode="before")
    @classmethod
    def _split_names(cls, names: Any) -> list[str]:
        names = names.strip("[]").split(",") if isinstance(names, str) else names
        return [name.strip() for name in names if name.strip()]

    @property
    def has_default_strength(self) -> bool:
        return self.scale is None and self.weight is None and self.loss is None

    @property
    def has_default_pull(self) -> bool:
        return self.has_default_strength and self.objective == "prototypes"

    def given(self) -> dict[str, Any]:
        """The objective, and the options that change the run, as plain values."""
        given = {}
        for name, field in type(self).model_fields.items():
            value = _plain(getattr(self, name))
            if (name == "objective" or value != field.default) and name != "cache_folder":
                given[name] = ",".join(value) if isinstance(value, tuple) else value
        return given | {name: class_name(given[name]) for name in OWN_PARTS if name in given}

    def flags(self) -> list[str] | None:
        """Return the options as flags of `swap`, or None if some can only be given in YAML."""
        given = self.given()
        if given.keys() & OWN_PARTS or not all(
            isinstance(v, str | float | int) for v in given.values()
        ):
            return None
        return [str(part) for name, value in given.items() for part in (f"--{name}", value)]


FLAGS = {n: f.description for n, f in SwapOptions.model_fields.items() if n not in OWN_PARTS}


def no_such_key(name: str) -> str:
    """The message for an override that the recipe's YAML lacks."""
    hint = " The swap's options go before the script." if name in FLAGS else ""
    return f"The recipe has no hyperparameter {name!r}.{hint}"


def class_name(part: Any) -> str | None:
    return None if part is None else type(part).__qualname__


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(row) for name, row in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value
