"""`init_from`: starting from the weights of an earlier model."""

import logging
from typing import Any

from torch import Tensor

from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.errors import InputError, some
from speechbrain_protos.model.folder import locate, read_description, read_weights, stored_encoder
from speechbrain_protos.model.network import Network
from speechbrain_protos.model.objectives import Shape
from speechbrain_protos.model.plan import Plan
from speechbrain_protos.runtime.factor_coding import Factor, layout_of

logger = logging.getLogger(__name__)


class WarmStart:
    def __init__(self, source: str):
        self.source, self.folder = source, locate(source)
        self.description = read_description(self.folder)
        self.weights = read_weights(self.folder, self.description)

    def encoder(self, wanted: Any) -> Encoder:
        """Load the earlier model's encoder weights, into `wanted` if that is an `Encoder`."""
        spec = self.description.architecture.encoder
        if isinstance(wanted, Encoder):
            encoder = wanted
        elif wanted in (None, spec.name):
            if ":" in spec.name:
                raise InputError(
                    f"The encoder of init_from is its author's own code, {spec.name}. Make it "
                    "with !new: in your YAML file."
                )
            encoder = stored_encoder(spec, self.folder, trust=False)
        else:
            raise InputError(f"init_from has a {spec.name} encoder, but encoder is {wanted}.")
        if not _load(encoder, self._part("encoder")):
            raise InputError(f"The weights of init_from, a {spec.name}, do not fit your encoder.")
        encoder.pretrained = True
        return encoder

    def with_layout(self, plan: Plan, names: list[str]) -> tuple[Plan, list[Factor]]:
        """Return a plan that uses the earlier model's layout, and that layout for `names`."""
        layout = layout_of(self.description.factors)
        if not (plan.takes_layout and layout):
            return plan, []
        new = [name for name in names if name not in self.description.labels]
        if new:
            logger.warning("The model's layout leaves %s free. --layout places them.", some(new))
        kept = [
            f.model_copy(update={"by_class": {n: (f.by_class or {}).get(n) for n in names}})
            for f in layout
        ]
        return Plan(plan.settings.model_copy(update={"layout": self.source})), kept

    def with_prototypes(self, plan: Plan, shape: Shape) -> Plan:
        """Reuse the earlier model's prototypes, unless the settings choose another codebook."""
        settings, before = plan.settings, self.description
        is_open = "codebook" in plan.reads and str(settings.codebook) == "auto"
        if not (is_open and before.prototypes == "fixed" and {*shape.names} & {*before.labels}):
            return plan
        width = before.architecture.dim - before.architecture.factor_dim
        # With these settings the embedding size is taken from the codebook, so any width fits.
        follows = settings.embedding_dim == "auto" and before.own_scale and not plan.has_free_dim
        if not follows and width != shape.class_dim:
            logger.info(
                "The prototypes of %s have another size, so they are not kept.", self.source
            )
            return plan
        return Plan(settings.model_copy(update={"codebook": str(self.folder)}))

    def load_into(self, network: Network, labels: list[str]) -> list[str]:
        """Load the parts that fit, and return their names."""
        before, now = self.description.architecture, network.architecture
        same_head = labels == self.description.labels and before.head == now.head
        loaded, fresh = ["encoder"], list[str]()
        for name, module in network.named_children():
            # The nuisance module is not loaded, since it is fitted again after training.
            if name not in ("encoder", "nuisance") and module.state_dict():
                state = self._part(name)
                if name == "head":  # it is calibrated again after training
                    state["temperature"] = network.head.temperature
                fits = name != "head" or (same_head and "projection" in loaded)
                (loaded if fits and _load(module, state) else fresh).append(name)
        rest = f" Other classes or sizes start afresh: {', '.join(fresh)}." if fresh else ""
        logger.info("Loaded from %s: %s.%s", self.source, ", ".join(loaded), rest)
        return loaded

    def _part(self, name: str) -> dict[str, Tensor]:
        prefix = f"{name}."
        return {k.removeprefix(prefix): v for k, v in self.weights.items() if k.startswith(prefix)}


def _load(module: Any, state: dict[str, Tensor]) -> bool:
    current = module.state_dict()
    fits = current.keys() == state.keys() and all(
        current[k].shape == state[k].shape for k in current
    )
    if fits:
        module.load_state_dict(state)
    return fits
