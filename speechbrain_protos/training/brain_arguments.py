"""Build the arguments of a run's Brain. Objects that the YAML file lacks come from the settings."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from speechbrain.utils.checkpoints import Checkpointer
from speechbrain.utils.epoch_loop import EpochCounter
from speechbrain.utils.train_logger import FileTrainLogger
from torch import Tensor
from torch.optim import Optimizer

from speechbrain_protos.config.hparams import Hparams
from speechbrain_protos.config.settings import Settings
from speechbrain_protos.data.augment import Augmentations, Mixup, SpecAugment
from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.factors.nuisance import Nuisance
from speechbrain_protos.training.modules import Learner
from speechbrain_protos.training.schedules import CosineSchedule, Schedule, StepSchedule

# The prosody branch is tiny and trained from scratch, so it has a fixed learning rate. At a lower
# rate it does not converge, and a very low pitch gets a negative "high".
_PROSODY_RATES = {"network.prosody.": 1e-3, "network.prosody_coder.": 1e-2}
_SPEC_AUGMENT = ("frequency_mask", "time_mask", "time_shift", "noise")


def brain_hparams(
    hparams: Hparams, learner: Learner, epochs: int, nuisance: Nuisance | None
) -> dict[str, Any]:
    """Every setting, the file's own keys, and the objects that a SpeechBrain recipe has."""
    settings = hparams.settings
    plain = {name: str(value) if isinstance(value, Path) else value for name, value in settings}
    modules = learner.brain_modules(nuisance)
    log_file = settings.output_folder / "train_log.txt"
    return {
        **hparams.user_keys,
        **plain,
        **{name: modules[name] for name in ("embedding_model", "classifier", "compute_cost")},
        **_augmentations(hparams, learner),
        "modules": modules,
        "opt_class": _opt_class(settings, learner),
        "lr_annealing": settings.lr_annealing or _schedule(settings),
        "epoch_counter": _epoch_counter(settings, epochs),
        "checkpointer": _checkpointer(settings, learner),
        "train_logger": settings.train_logger or FileTrainLogger(log_file, precision=3),
    }


def run_options(settings: Settings, device: str, skips_layers: bool) -> dict[str, Any]:
    """Return the `run_opts` that are not simply copies of the settings with the same names."""
    return {
        "device": device,
        "debug": False,  # our debug run is already short, and keeps its checkpoints
        "find_unused_parameters": settings.find_unused_parameters or skips_layers,
        # SpeechBrain takes only one of the two intervals.
        **({"ckpt_interval_minutes": 0} if settings.ckpt_interval_steps else {}),
    }


def checkpoints_folder(settings: Settings) -> Path:
    given = settings.checkpointer
    if given is None:
        return settings.output_folder / "save"
    if not isinstance(given, functools.partial):
        raise InputError(
            "Make checkpointer with !new:speechbrain.utils.checkpoints.Checkpointer, and give it a "
            "checkpoints_dir."
        )
    return Path(given.keywords.get("checkpoints_dir") or given.args[0])


def _checkpointer(settings: Settings, learner: Learner) -> Checkpointer:
    make = settings.checkpointer or functools.partial(Checkpointer, checkpoints_folder(settings))
    checkpointer = make()
    for name, part in list(checkpointer.recoverables.items()):
        # The run made the encoder itself, and a schedule of ours has no state.
        if part is None or isinstance(part, functools.partial | Schedule):
            del checkpointer.recoverables[name]
    checkpointer.add_recoverable("learner", learner)
    return checkpointer


def _epoch_counter(settings: Settings, epochs: int) -> EpochCounter:
    counter = settings.epoch_counter or EpochCounter(0)
    if not isinstance(counter, EpochCounter):
        raise InputError("Make epoch_counter with !new: from speechbrain.utils.epoch_loop.")
    counter.limit = epochs
    return counter


def _schedule(settings: Settings) -> Any:
    if settings.schedule == "cosine":
        return CosineSchedule(settings.warmup_steps)
    if settings.schedule == "step":
        return StepSchedule(settings.lr_decay, settings.lr_decay_from, settings.warmup_steps)
    return None


def _opt_class(settings: Settings, learner: Learner) -> Callable[[Iterable[Tensor]], Optimizer]:
    """The optimiser, with a group for each part that has a rate of its own."""
    adam = torch.optim.AdamW if settings.decoupled_decay else torch.optim.Adam
    opt_class = settings.opt_class or functools.partial(
        adam, betas=settings.betas, weight_decay=settings.weight_decay, fused=True
    )
    usual = getattr(opt_class, "keywords", {}).get("lr", settings.lr)
    rates = {
        "network.encoder.": settings.encoder_lr or usual,
        "network.head.": settings.classifier_lr or usual,
        **_PROSODY_RATES,
    }

    def make(parameters: Iterable[Tensor]) -> Optimizer:
        # Keep the parameter order of stored checkpoints. A recipe may have added modules.
        names: dict[Tensor, str] = {p: name for name, p in learner.named_parameters()}
        groups: dict[float, list[Tensor]] = {usual: []}
        for parameter in dict.fromkeys([*names, *parameters]):
            if parameter.requires_grad:
                name = names.get(parameter, "")
                rate = next((lr for part, lr in rates.items() if name.startswith(part)), usual)
                groups.setdefault(rate, []).append(parameter)
        if not any(groups.values()):
            raise InputError(
                "These settings leave nothing to train. Set embedding_dim, or unfreeze."
            )
        try:
            return opt_class([{"params": p, "lr": lr, "peak_lr": lr} for lr, p in groups.items()])
        except (TypeError, ValueError) as error:
            raise InputError(
                f"opt_class gives no optimiser ({first_line(error)}). Write it as in "
                "opt_class: !name:torch.optim.SGD {lr: 0.03}."
            ) from None

    return make


def _augmentations(hparams: Hparams, learner: Learner) -> dict[str, Augmentations | None]:
    """Return the YAML file's augmentations, then those from settings that no !ref has used."""
    settings, referenced = hparams.settings, hparams.referenced
    on_waveforms = [] if settings.wav_augment is None else [settings.wav_augment]
    on_features = [] if settings.fea_augment is None else [settings.fea_augment]
    shape, share = learner.network.architecture, settings.mixup
    if share is None and shape.multi_label and shape.num_classes > 1:
        share = 0.5  # it shows the model combinations of classes that the data lacks
    if share and "mixup" not in referenced:
        mixup = Mixup(share, settings.mixup_alpha)
        if settings.mixup_waveforms and settings.mixup:
            on_waveforms.append(mixup)
        else:
            on_features.insert(0, mixup)
    masks = {name: getattr(settings, name) for name in _SPEC_AUGMENT if name not in referenced}
    if any(masks.values()):
        on_features.append(SpecAugment(**masks))

    wav_augment, fea_augment = Augmentations(*on_waveforms), Augmentations(*on_features)
    for part in (*wav_augment.modules(), *fea_augment.modules()):
        if isinstance(part, Mixup):
            part.num_classes, part.multi_label = shape.num_classes, shape.multi_label
        if isinstance(part, SpecAugment):
            part.mask_value = learner.network.encoder.mask_value
    return {"wav_augment": wav_augment if on_waveforms else None, "fea_augment": fea_augment}
