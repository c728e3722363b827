"""`init_from`: starting from the weights of an earlier model."""

import logging
from typing import Any

from torch import Tensor

from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.errors import InputError, some
from speechbrain_protos.model.folder import locate, read_description, read_weights, weights_under
from speechbrain_protos.model.network import Network
from speechbrain_protos.runtime.factor_coding import Factor, layout_of

logger = logging.getLogger(__name__)


class WarmStart:
    def __init__(self, source: str):
        self.source = source
        self.folder = locate(source)
        self.description = read_description(self.folder)
        self.weights = read_weights(self.folder, self.description)

    def load_encoder(self, encoder: Encoder) -> None:
        if not _load(encoder, weights_under("encoder", self.weights)):
            name = self.description.architecture.encoder.name
            raise InputError(f"The weights of init_from, a {name}, do not fit your encoder.")
        encoder.pretrained = True

    def layout_for(self, names: list[str]) -> list[Factor]:
        """The earlier model's layout, for these classes."""
        new = [name for name in names if name not in self.description.labels]
        if new:
            logger.warning("The model's layout leaves %s free. --layout places them.", some(new))
        return [
            f.model_copy(update={"by_class": {n: (f.by_class or {}).get(n) for n in names}})
            for f in layout_of(self.description.factors)
        ]

    def load_into(self, network: Network, labels: list[str]) -> list[str]:
        """Load the parts that fit, and return their names."""
        before = self.description.architecture
        now = network.architecture
        same_head = labels == self.description.labels and before.head == now.head
        loaded = ["encoder"]
        fresh = list[str]()
        for name, module in network.named_children():
            # A part that is not trained is solved again after training.
            is_trained = any(parameter.requires_grad for parameter in module.parameters())
            if name != "encoder" and is_trained:
                state = weights_under(name, self.weights)
                if name == "head":  # it is calibrated again after training
                    state["temperature"] = network.head.temperature
                fits = name != "head" or (same_head and "projection" in loaded)
                (loaded if fits and _load(module, state) else fresh).append(name)
        rest = f" Other classes or sizes start afresh: {', '.join(fresh)}." if fresh else ""
        logger.info("Loaded from %s: %s.%s", self.source, ", ".join(loaded), rest)
        return loaded


def _load(module: Any, state: dict[str, Tensor]) -> bool:
    current = module.state_dict()
    fits = current.keys() == state.keys() and all(
        current[k].shape == state[k].shape for k in current
    )
    if fits:
        module.load_state_dict(state)
    return fits
