"""Save and load a model folder. It holds JSON and plain tensors, so loading runs no code."""

import importlib
import pickle
import shutil
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from torch import Tensor
from yaml import YAMLError

from speechbrain_protos import encoders
from speechbrain_protos.encoders import ENCODERS, encoder_class
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.files import atomic_folder, file_digest, write_text
from speechbrain_protos.hub import path_or_hub_name
from speechbrain_protos.migrations.models import upgraded_weights
from speechbrain_protos.model.description import Description, EncoderSpec
from speechbrain_protos.model.location import DESCRIPTION, local_folder
from speechbrain_protos.model.measured import MEASURES, MeasuredFactors
from speechbrain_protos.model.model import Model
from speechbrain_protos.model.network import Network
from speechbrain_protos.model.stored_sums import (
    DETECTOR_SUMS,
    RIDGE_SUMS,
    copy_sums,
    save_sums,
)
from speechbrain_protos.own_code import importing_from, own_files
from speechbrain_protos.runtime.exported import is_exported

WEIGHTS, CARD = "weights.ckpt", "README.md"
_LOBE = "lobe"


def describe_encoder(encoder: Encoder) -> EncoderSpec:
    if isinstance(encoder, MeasuredFactors):
        return EncoderSpec(name=MEASURES, arguments=encoder.arguments(), frozen=True)
    kind = type(encoder)
    ours = kind.__module__.startswith("speechbrain_protos.encoders.")
    names = {class_name: name for name, class_name in ENCODERS.items()} | {"LobeEncoder": _LOBE}
    name = names[kind.__name__] if ours else f"{kind.__module__}:{kind.__qualname__}"
    return EncoderSpec(name=name, arguments=encoder.arguments(), frozen=encoder.frozen)


def save_model(
    folder: Path,
    model: Model,
    card: str,
    keep_sums: bool = False,
) -> None:
    """Write the folder whole, or leave it as it was.

    The sums go beside it and, with `keep_sums`, into it too.
    """
    network = model.network
    description = model.description.model_copy(deep=True)
    save_sums(folder, model.sums, description)
    with atomic_folder(folder) as partial:
        with (partial / WEIGHTS).open("wb") as file:  # so that a full disk is reported as such
            torch.save({name: tensor.cpu() for name, tensor in network.state_dict().items()}, file)
        description.weights_sha256 = file_digest(partial / WEIGHTS)
        if keep_sums:
            copy_sums(folder, partial)
        description.write(partial / DESCRIPTION, folder)
        write_text(partial / CARD, card)
        # SpeechBrain's loader fetches only files called <name>.ckpt.
        shutil.copyfile(partial / DESCRIPTION, partial / "description.ckpt")
        shutil.copyfile(Path(__file__).with_name("hyperparams.yaml"), partial / "hyperparams.yaml")
        if model.folder is None:
            copy_own_files(network, partial)
        else:
            code = model.folder.rglob("*.py")
            _copy({path.relative_to(model.folder): path for path in code}, partial)


def copy_own_files(model: torch.nn.Module, folder: Path) -> None:
    """Copy the user's Python files that the encoder or the network needs."""
    for module in {type(part).__module__ for part in model.modules()}:
        _copy(own_files(module), folder)


def load_model(source: str | Path, trust: bool = False) -> Model:
    """Load a folder or a Hub repository. Only `trust` lets it import a user's own encoder."""
    folder = locate(source)
    description = read_description(folder)
    return Model(load_network(description, folder, trust), description, folder=folder)


def load_encoder(source: str | Path) -> Encoder:
    """A trained model's encoder with its weights, as a recipe's `encoder`."""
    folder = locate(source)
    description = read_description(folder)
    spec = description.architecture.encoder
    if ":" in spec.name:
        raise InputError(
            f"The encoder of {source} is its author's own code, {spec.name}. Make it with !new: in "
            "your YAML file."
        )
    encoder = stored_encoder(spec, folder, trust=False)
    encoder.load_state_dict(weights_under("encoder", read_weights(folder, description)))
    encoder.pretrained = True
    return encoder


def weights_under(name: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The state of one of a network's parts."""
    prefix = f"{name}."
    return {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}


def read_description(folder: Path, name: str = DESCRIPTION) -> Description:
    path = folder / name
    description = Description.read(path)
    if len(description.labels) != description.architecture.num_classes:
        raise Description.damaged(path, "it lists the wrong number of labels")
    return description


def read_weights(folder: Path, description: Description) -> dict[str, Tensor]:
    path = Description.checked(folder / WEIGHTS, description.weights_sha256)
    try:
        return upgraded_weights(torch.load(path, map_location="cpu", weights_only=True))
    except (RuntimeError, KeyError, TypeError, pickle.UnpicklingError) as error:
        raise _misfit(folder, error) from None


def load_network(description: Description, folder: Path, trust: bool) -> Network:
    spec = description.architecture.encoder
    weights = read_weights(folder, description)
    try:
        with torch.random.fork_rng(devices=[]):
            encoder = stored_encoder(spec, folder, trust)
            encoder = encoder.freeze() if spec.frozen else encoder
            yaml = description.architecture.classifier_yaml
            classifier = None if yaml is None else _stored_classifier(yaml, folder, trust)
            network = Network(encoder, description.architecture, description.task, classifier)
        network.load_state_dict(weights)
    except InputError:
        raise
    except (RuntimeError, KeyError, TypeError, ValueError) as error:
        raise _misfit(folder, error) from None
    return network.eval().requires_grad_(False)


def _misfit(folder: Path, error: Exception) -> InputError:
    if "memory" in str(error):  # torch has no class for this error on a CPU
        return InputError(f"There is too little memory to load {folder}: {first_line(error)}")
    reason = f"it does not fit model.json ({first_line(error)})"
    return Description.damaged(folder / WEIGHTS, reason)


def _stored_classifier(yaml: str, folder: Path, trust: bool) -> torch.nn.Module:
    from speechbrain_protos.encoders.lobe import load_classifier  # it imports SpeechBrain

    with importing_from(folder) if trust else nullcontext():
        return load_classifier(yaml, trust)


def stored_encoder(spec: EncoderSpec, folder: Path, trust: bool) -> Encoder:
    """The encoder that a model folder describes, without its weights."""
    if spec.name == MEASURES:
        return MeasuredFactors(**spec.arguments)
    module, _, name = spec.name.rpartition(":")
    if not module and name != _LOBE:
        # transformers downloads and runs the attention kernel that a configuration names.
        if any("implementation" in key for key in spec.arguments.get("config") or {}):
            raise InputError("The model is damaged: model.json points at code outside the folder.")
        kind: Any = encoder_class(name)
        return kind(**spec.arguments | {"source": None})
    if module and not trust:
        raise InputError(
            f"This model's encoder is its author's own code, {spec.name!r}. If you trust that "
            "code, pass --trust (in Python, trust=True)."
        )
    try:
        with importing_from(folder) if trust else nullcontext():
            if module:
                return getattr(importlib.import_module(module), name)(**spec.arguments)
            return encoders.LobeEncoder.from_yaml(spec.arguments["yaml"], trust)
    except (ImportError, AttributeError, YAMLError) as error:
        raise InputError(f"Cannot import the model's encoder {spec.name!r}: {error}.") from None


def locate(source: str | Path, with_sums: bool = False) -> Path:
    """The folder that a path or a Hub name stands for."""
    folder = Path(source)
    if is_exported(folder) and not (folder / DESCRIPTION).exists():
        raise InputError(f"{folder} is an exported folder. Give the model that it came from.")
    if local_folder(source):
        return folder
    name = path_or_hub_name(source)
    try:
        wanted = [DESCRIPTION, WEIGHTS, "*.py"]
        if with_sums:
            wanted += [RIDGE_SUMS, DETECTOR_SUMS, CARD]
        return Path(snapshot_download(name, allow_patterns=wanted))
    except Exception as error:  # the Hub's client raises its own errors and its transport's
        raise InputError(
            f"{source} is neither a folder nor a model on the Hub. As a path, {folder.absolute()} "
            f"does not exist. As a Hub name: {first_line(error)}"
        ) from None


def _copy(files: dict[Path, Path], folder: Path) -> None:
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)
