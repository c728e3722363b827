"""What a swap can be asked for."""

import math
from typing import Any, NamedTuple

from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.factors.measures import BUILT_IN
from speechbrain_protos.model.objectives import OBJECTIVES
from speechbrain_protos.prototypes.classes import codebook_identity
from speechbrain_protos.prototypes.codebooks import CODEBOOKS

NONE = "none"
ADDED = ("prototypes", "center", "opl", "factors", "joint")  # to the recipe's own loss
REPLACING = ("ce", "focal")
SUPPORTED = (*ADDED, *REPLACING, NONE)
_PLACES = ("objective", "classifier", "label_key", "cache_folder")  # these concern every objective


class SwapOptions(NamedTuple):
    """`PrototypeSwap` describes these."""

    objective: str = "prototypes"
    classifier: str | None = None
    label_key: str | None = None
    codebook: Any = "auto"
    scale: float | str = 1.0
    weight: float | None = None
    seed: int = 0
    factors: Any = BUILT_IN
    factor_levels: int = 3
    factor_weight: float | None = None
    audio_key: str = "sig"
    cosine_scale: float | None = None
    cache_folder: str | None = None

    def checked(self) -> "SwapOptions":
        """The same options, each in its one spelling."""
        if self.objective in OBJECTIVES and self.objective not in SUPPORTED:
            raise InputError(
                f"The objective {self.objective!r} needs a network of its own, so it cannot be "
                f"swapped into a recipe. Choose from {', '.join(SUPPORTED)}."
            )
        if (objective := self.objective or NONE) not in SUPPORTED:
            raise unknown_name("objective", objective, SUPPORTED)
        codebook = self.codebook
        if isinstance(codebook, str) and not (codebook in CODEBOOKS or codebook.endswith(".npy")):
            raise unknown_name("codebook", codebook, CODEBOOKS)
        for name in ("weight", "factor_weight", "cosine_scale"):
            if isinstance(value := getattr(self, name), int | float) and not 0 <= value < math.inf:
                raise InputError(f"{name} must be a number >= 0, not {value}.")
        names = self.factors
        names = names.strip("[]").split(",") if isinstance(names, str) else names
        factors = tuple(name.strip() for name in names if name.strip())
        return self._replace(objective=objective, scale=_scale(self.scale), factors=factors)

    @property
    def uses_factors(self) -> bool:
        return self.objective != NONE and OBJECTIVES[self.objective].uses_factors

    @property
    def read(self) -> list[str]:
        """The options that this objective's training depends on."""
        if self.objective == NONE:
            return []
        names = set(OBJECTIVES[self.objective].reads)
        names |= {"factors", "factor_levels", "audio_key"} if self.uses_factors else set()
        names |= {"cosine_scale"} if self.objective in REPLACING else set()
        return [name for name in self._fields if name in names]

    def ignored(self) -> list[str]:
        """Options that were set, and that this objective has no use for."""
        return [name for name in self.given() if name not in (*self.read, *_PLACES, "cosine_scale")]

    def given(self) -> dict[str, Any]:
        """The objective, and the options that are not at their defaults, as plain values."""
        given = {"objective": self.objective}
        for name, value in self._asdict().items():
            value = value.tolist() if hasattr(value, "tolist") else value  # a codebook
            if value != self._field_defaults[name] and name != "cache_folder":
                given[name] = ",".join(value) if name == "factors" else value
        return given

    def identity(self, classifier: str) -> dict[str, Any]:
        """What a resumed run must keep."""
        spelt = {"codebook": codebook_identity(self.codebook), "factors": list(self.factors)}
        values = self._asdict() | spelt
        own = {"objective": self.objective, "classifier": classifier}
        return own | {name: values[name] for name in self.read}

    def flags(self) -> list[str]:
        """As the `swap` command takes them."""
        return [str(part) for name, value in self.given().items() for part in (f"--{name}", value)]


def _scale(scale: float | str) -> float | str:
    try:
        if scale == "sqrt_k":
            return scale
        if 0 < float(scale) < math.inf:
            return float(scale)
    except (TypeError, ValueError):
        pass
    raise InputError(f"scale must be a positive number or sqrt_k, not {scale!r}.")
