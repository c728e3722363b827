"""The model folder: JSON and plain tensors, which load without running any code of theirs."""

import importlib
import pickle
import shutil
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.utils import validate_repo_id
from torch import Tensor
from yaml import YAMLError

from speechbrain_protos import encoders
from speechbrain_protos.encoders import ENCODERS, encoder_class
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.files import atomic_folder, file_digest, write_json, write_text
from speechbrain_protos.model.description import Description, EncoderSpec
from speechbrain_protos.model.detector import Equations
from speechbrain_protos.model.measured import MEASURES, MeasuredFactors
from speechbrain_protos.model.network import Network
from speechbrain_protos.model.ridge import Sums
from speechbrain_protos.own_code import importing_from, own_files
from speechbrain_protos.runtime.exported import is_exported

DESCRIPTION, WEIGHTS, SUMS = "model.json", "weights.ckpt", "sums.ckpt"
EQUATIONS = "detector_sums.ckpt"
_LOBE = "lobe"


class Model(NamedTuple):
    network: Network
    description: Description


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
    card: Callable[[Description], str],
    sums: Sums | None = None,
    equations: Equations | None = None,
    code_from: Path | None = None,
) -> None:
    """Write the folder whole, or leave it as it was. `code_from` is a model with this encoder."""
    network, description = model
    with atomic_folder(folder) as partial:
        tensors = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
        sealed = description.model_copy(deep=True)
        sealed.weights_sha256 = _save(tensors, partial / WEIGHTS)
        if sealed.ridge:
            sealed.ridge.sums_sha256 = _save(sums.stored(), partial / SUMS) if sums else ""
        halved = equations and {name: part.half() for name, part in equations._asdict().items()}
        sealed.equations_sha256 = _save(halved, partial / EQUATIONS) if halved else ""
        write_json(partial / DESCRIPTION, sealed.model_dump())
        write_text(partial / "README.md", card(sealed))
        # SpeechBrain's loader fetches only files called <name>.ckpt.
        shutil.copyfile(partial / DESCRIPTION, partial / "description.ckpt")
        shutil.copyfile(Path(__file__).with_name("hyperparams.yaml"), partial / "hyperparams.yaml")
        if code_from is None:
            copy_own_files(network.encoder, partial)
        else:
            _copy({path.relative_to(code_from): path for path in code_from.rglob("*.py")}, partial)


def copy_own_files(encoder: Encoder, folder: Path) -> None:
    """The user's Python files that the encoder needs."""
    for module in {type(part).__module__ for part in encoder.modules()}:
        _copy(own_files(module), folder)


def load_model(source: str | Path, trust: bool = False) -> Model:
    """Load a folder or a Hub repository. Only `trust` lets it import a user's own encoder."""
    folder = locate(source)
    description = read_description(folder)
    return Model(load_network(description, folder, trust), description)


def read_description(folder: Path, name: str = DESCRIPTION) -> Description:
    description = Description.read(path := folder / name)
    if len(description.labels) != description.architecture.num_classes:
        raise Description.damaged(path, "it lists the wrong number of labels")
    return description


def read_weights(folder: Path, description: Description) -> dict[str, Tensor]:
    path = Description.checked(folder / WEIGHTS, description.weights_sha256)
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
        return {"head.temperature": torch.tensor(1.0)} | weights  # format 1 had it only for LVQ
    except (RuntimeError, TypeError, pickle.UnpicklingError) as error:
        raise Description.damaged(
            path, f"it does not fit model.json ({first_line(error)})"
        ) from None


def read_sums(folder: Path, description: Description) -> Sums:
    path = folder / SUMS
    if description.ridge is None:
        raise InputError(
            f"Only a ridge model can be taught, and this is a {description.objective} model. "
            "Train one with --objective ridge, or fine-tune this one on all the classes' clips "
            "with train --init_from."
        )
    if not (description.ridge.sums_sha256 and path.is_file()):
        raise InputError(
            f"This model came without its sums, {SUMS}, so it can't be taught. Ask its author "
            "for them, or train on all the classes' clips with --objective ridge."
        )
    Description.checked(path, description.ridge.sums_sha256)
    return Sums(**{k: v.double() for k, v in torch.load(path, weights_only=True).items()})


def read_equations(folder: Path, description: Description) -> Equations:
    path = folder / EQUATIONS
    if description.detection is None:
        raise InputError(
            "This model has no detector, so it can't be taught negatives. Train it again with "
            "--negatives."
        )
    if not (description.equations_sha256 and path.is_file()):
        raise InputError(f"This model came without its sums, {EQUATIONS}, so it can't be taught.")
    Description.checked(path, description.equations_sha256)
    return Equations(**{k: v.float() for k, v in torch.load(path, weights_only=True).items()})


def load_network(description: Description, folder: Path, trust: bool) -> Network:
    spec, weights = description.architecture.encoder, read_weights(folder, description)
    try:
        with torch.random.fork_rng(devices=[]):
            encoder = stored_encoder(spec, folder, trust)
            encoder = encoder.freeze() if spec.frozen else encoder
            yaml = description.architecture.classifier_yaml
            classifier = None if yaml is None else _stored_classifier(yaml, folder, trust)
            network = Network(encoder, description.architecture, classifier)
        network.load_state_dict(weights)
    except InputError:
        raise
    except (RuntimeError, KeyError, TypeError, ValueError) as error:
        reason = f"it does not fit model.json ({first_line(error)})"
        raise Description.damaged(folder / WEIGHTS, reason) from None
    return network.eval().requires_grad_(False)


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
    if (folder / DESCRIPTION).exists():
        return folder
    if is_exported(folder):
        raise InputError(f"{folder} is an exported folder. Give the model that it came from.")
    if folder.exists():
        hint = f" Did you mean {folder / 'model'}?" if (folder / "model").is_dir() else ""
        raise InputError(f"{folder} is not a model folder, or is damaged: no {DESCRIPTION}.{hint}")
    if (folder.parent / "run.json").exists():
        raise InputError(
            f"The run in {folder.parent} has no model called {folder.name!r}. If it is not "
            "finished, run the training command again to resume it."
        )
    try:
        validate_repo_id(str(source))
        wanted = [DESCRIPTION, WEIGHTS, "*.py", *[SUMS, EQUATIONS] * with_sums]
        return Path(snapshot_download(str(source), allow_patterns=wanted))
    except Exception as error:  # the Hub's client raises its own errors and its transport's
        raise InputError(
            f"{source} is neither a folder nor a model on the Hub. As a path, {folder.absolute()} "
            f"does not exist. As a Hub name: {first_line(error)}"
        ) from None


def _save(tensors: dict[str, Tensor], path: Path) -> str:
    with path.open("wb") as file:  # so that a full disk is reported as such
        torch.save(tensors, file)
    return file_digest(path)


def _copy(files: dict[Path, Path], folder: Path) -> None:
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)
