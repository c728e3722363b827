"""The hyperparameters that say how to train, and where. `settings.py` has the rules for them."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from speechbrain_protos.config.fields import (
    FREE,
    SHARED,
    Fraction,
    Group,
    Precision,
)


class OptimiserSettings(Group):
    """optimisation"""

    number_of_epochs: Annotated[PositiveInt, FREE] = 20
    """may be raised for a finished run"""
    epoch_counter: Annotated[Any, FREE] = None
    """in YAML, one of SpeechBrain's counters, whose limit stands for number_of_epochs"""
    batch_size: PositiveInt = 32
    """for each process"""
    min_batches: PositiveInt = 20
    """an epoch repeats a small corpus until it has this many batches"""
    lr: PositiveFloat = 1e-3
    """the peak learning rate"""
    encoder_lr: PositiveFloat | None = 1e-5
    """the encoder's own peak rate, unless it is frozen; null for lr"""
    classifier_lr: PositiveFloat | None = None
    """the classifier's own peak rate; by default lr"""
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    """Adam's"""
    weight_decay: NonNegativeFloat = 0.01
    """the weights' decay"""
    decoupled_decay: bool = True
    """as in AdamW; False adds the decay to the gradient, as Adam does"""
    schedule: Literal["cosine", "step", "constant"] = "cosine"
    """cosine, to zero; step, by lr_decay an epoch; or constant, the default with opt_class"""
    warmup_steps: NonNegativeInt = 40
    """of linearly rising rate"""
    lr_decay: PositiveFloat = 0.85
    """the step schedule's factor"""
    lr_decay_from: PositiveInt = 5
    """the step schedule first decays at the end of this epoch"""
    opt_class: Any = None
    """in YAML, an optimiser in place of AdamW"""
    lr_annealing: Any = None
    """in YAML, a scheduler, ours or SpeechBrain's, in place of schedule"""
    test_epoch: Literal["last", "best"] = "last"
    """test and export the last epoch, or the best on validation"""
    grad_accumulation_factor: PositiveInt = 1
    """batches for each update"""
    max_grad_norm: PositiveFloat = 5.0
    """gradients are clipped to this norm"""
    nonfinite_patience: Annotated[NonNegativeInt, FREE] = 3
    """stop after an epoch with more skipped, non-finite updates than this"""
    debug: bool = False
    """train for two epochs of two batches"""

    @property
    def epochs(self) -> int:
        return 2 if self.debug else getattr(self.epoch_counter, "limit", self.number_of_epochs)


class RunSettings(Group):
    """the run"""

    output_folder: Annotated[Path, FREE, SHARED]
    """where the run goes; the same command again resumes it"""
    seed: Annotated[int, Field(ge=0, lt=2**32), SHARED] = 0
    """fixes the initial weights, the codebook, the batch order and each batch's augmentation"""
    test_only: Annotated[bool, FREE] = False
    """test the run's checkpoint, and train nothing"""
    train_logger: Annotated[Any, FREE] = None
    """in YAML, one of SpeechBrain's loggers in place of train_log.txt"""
    checkpointer: Annotated[Any, FREE] = None
    """in YAML, SpeechBrain's Checkpointer; the run adds the network and the optimiser to it"""
    precision: Precision = "fp32"
    """fp32, bf16 or fp16"""
    eval_precision: Precision = "fp32"
    """the same, for validation and test"""
    device: Annotated[str | None, FREE] = None
    """cpu, cuda, cuda:N or mps; by default a CUDA GPU, if there is one"""
    distributed_backend: Annotated[Literal["nccl", "gloo"] | None, FREE] = None
    """by default nccl on GPUs and gloo on CPUs"""
    find_unused_parameters: Annotated[bool, FREE] = False
    """for DDP, if a module of your own skips parameters"""
    compile: Annotated[bool, FREE] = False
    """run the training step through torch.compile"""
    num_workers: Annotated[NonNegativeInt, FREE] = 2
    """processes that read batches ahead"""
    ckpt_interval_minutes: Annotated[NonNegativeFloat, FREE] = 15
    """also save this often within an epoch; 0 for never"""
    ckpt_interval_steps: Annotated[NonNegativeInt, FREE] = 0
    """the same, in batches"""
    keep_optimizer: Annotated[bool, FREE] = True
    """False drops a finished run's optimiser state, which is two thirds of its checkpoints"""
    noprogressbar: Annotated[bool, FREE] = False
    """hide the progress bars"""
