"""The model folder: JSON and plain tensors, which load without running any code of theirs."""

import importlib
import inspect
import pickle
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.utils import validate_repo_id
from pydantic import ValidationError

from speechbrain_protos.encoders import ENCODERS, encoder_class
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.files import atomic_folder, file_digest, read_json, write_json, write_text
from speechbrain_protos.model.architecture import EncoderSpec
from speechbrain_protos.model.description import MODEL_FORMAT, Description
from speechbrain_protos.model.network import Network

DESCRIPTION, WEIGHTS = "model.json", "weights.ckpt"


class Model(NamedTuple):
    network: Network
    description: Description


def describe_encoder(encoder: Encoder) -> EncoderSpec:
    kind = type(encoder)
    ours = kind.__module__.startswith("speechbrain_protos.encoders.")
    names = {class_name: name for name, class_name in ENCODERS.items()}
    name = names[kind.__name__] if ours else f"{kind.__module__}:{kind.__qualname__}"
    return EncoderSpec(name=name, arguments=encoder.arguments(), frozen=encoder.frozen)


def save_model(folder: Path, model: Model, card: str) -> None:
    """Write the folder whole, or leave it as it was."""
    network, description = model
    with atomic_folder(folder) as partial:
        tensors = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
        with (partial / WEIGHTS).open("wb") as file:  # so that a full disk is reported as such
            torch.save(tensors, file)
        sealed = description.model_copy(update={"weights_sha256": file_digest(partial / WEIGHTS)})
        write_json(partial / DESCRIPTION, sealed.model_dump())
        write_text(partial / "README.md", card)
        # SpeechBrain's loader fetches only files called <name>.ckpt.
        shutil.copyfile(partial / DESCRIPTION, partial / "description.ckpt")
        shutil.copyfile(Path(__file__).with_name("hyperparams.yaml"), partial / "hyperparams.yaml")
        module = type(network.encoder).__module__
        if "." not in module and module != "__main__":  # a user's encoder, in a file of its own
            shutil.copyfile(inspect.getfile(type(network.encoder)), partial / f"{module}.py")


def load_model(source: str | Path, trust: bool = False) -> Model:
    """Load a folder or a Hub repository. Only `trust` lets it import a user's own encoder."""
    folder = _locate(source)
    description = read_description(folder / DESCRIPTION)
    return Model(load_network(description, folder / WEIGHTS, trust), description)


def read_description(path: Path) -> Description:
    try:
        content = read_json(path)
        if content["format"] > MODEL_FORMAT:
            raise InputError(
                f"{path.parent} is in model format {content['format']}, which is newer than the "
                f"{MODEL_FORMAT} that this version reads. Upgrade speechbrain-protos."
            )
        description = Description.model_validate(content)
    except InputError:
        raise
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise _damaged(path, f"{field} is missing or wrong") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _damaged(path, first_line(error)) from None
    if len(description.labels) != description.architecture.num_classes:
        raise _damaged(path, "it lists the wrong number of labels")
    return description


def load_network(description: Description, weights: Path, trust: bool) -> Network:
    spec = description.architecture.encoder
    if not weights.is_file():
        raise _damaged(weights, "it is missing")
    if file_digest(weights) != description.weights_sha256:
        raise _damaged(weights, "its checksum is not the one in model.json")
    kind = _own_encoder(spec, weights.parent, trust) if ":" in spec.name else _our_encoder(spec)
    try:
        with torch.random.fork_rng(devices=[]):
            encoder = kind(**spec.arguments)
            network = Network(
                encoder.freeze() if spec.frozen else encoder, description.architecture
            )
        network.load_state_dict(torch.load(weights, map_location="cpu", weights_only=True))
    except (RuntimeError, KeyError, TypeError, ValueError, pickle.UnpicklingError) as error:
        raise _damaged(weights, f"it does not fit model.json ({first_line(error)})") from None
    return network.eval().requires_grad_(False)


def _our_encoder(spec: EncoderSpec) -> Callable[..., Encoder]:
    # transformers downloads and runs the attention kernel that a configuration names.
    if any("implementation" in key for key in spec.arguments.get("config") or {}):
        raise InputError("The model is damaged: model.json points at code outside the folder.")
    kind = encoder_class(spec.name)
    return lambda **arguments: kind(**arguments | {"source": None})


def _own_encoder(spec: EncoderSpec, folder: Path, trust: bool) -> type[Encoder]:
    module, _, name = spec.name.partition(":")
    if not trust:
        raise InputError(
            f"This model's encoder is its author's own code, {spec.name!r}. If you trust that "
            "code, pass --trust (in Python, trust=True)."
        )
    sys.path.insert(0, str(folder))
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"Cannot import the model's encoder {spec.name!r}: {error}.") from None
    finally:
        sys.path.remove(str(folder))


def _locate(source: str | Path) -> Path:
    folder = Path(source)
    if (folder / DESCRIPTION).exists():
        return folder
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
        return Path(snapshot_download(str(source), allow_patterns=[DESCRIPTION, WEIGHTS, "*.py"]))
    except Exception as error:  # the Hub's client raises its own errors and its transport's
        raise InputError(
            f"{source} is neither a folder nor a model on the Hub ({first_line(error)})."
        ) from None


def _damaged(path: Path, reason: str) -> InputError:
    return InputError(
        f"The model in {path.parent} is damaged: {path.name}: {reason}. Copy it again, or rerun "
        "the training command, which exports it anew."
    )
