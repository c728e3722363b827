"""Every hyperparameter, in groups. Users see one flat list, and a module takes the group it needs.

The text under a name is its entry in `--help`. `defaults.py` has the defaults that depend on the
encoder or on another setting.
"""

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
    Names,
    Precision,
    Trait,
    user_cache,
)


class DataSettings(Group):
    """data"""

    data_folder: Annotated[Path, FREE, SHARED]
    """the corpus: a folder, or a manifest"""
    corpus: Annotated[Any, FREE, SHARED] = None
    """in YAML, a reader for data_folder; by default class folders or a manifest"""
    label_column: Annotated[str, SHARED] = "label"
    """the manifest's column that holds the labels"""
    label_separator: Annotated[str | None, SHARED] = None
    """what parts the labels in one cell, beside ; and |; giving it makes the data multi-label"""
    data_root: Annotated[Path | None, FREE, SHARED] = None
    """the folder that the manifest's paths start from; by default its own"""
    skip_bad_files: Annotated[bool, FREE, SHARED] = False
    """leave out, and list, the clips that can't be used"""
    test_fold: Annotated[int | None, SHARED] = None
    """the fold to test on; by default the first, if there are folds but no splits"""
    num_folds: Annotated[int | None, Field(ge=2), SHARED] = None
    """make this many folds, for data with no folds or splits; by default none, and 5 in compare"""
    test_fraction: Annotated[float, Field(gt=0, lt=1), SHARED] = 0.2
    """the share held out for testing, if the data has no test split"""
    valid_fraction: Annotated[Fraction, SHARED] = 0.15
    """the share of training held out for validation, if the data has no such split"""
    split_seed: Annotated[int, SHARED] = 0
    """fixes those splits, and the views"""
    nuisance: Annotated[Names, SHARED] = []
    """columns, such as the recorder or the site, that the model must not take the class from"""
    find_sound: Annotated[bool, SHARED] = True
    """cut the silence or room noise from around a loosely cut clip"""
    cache_folder: Annotated[Path, FREE] = Field(default_factory=user_cache)
    """where decoded audio, features and factors are kept; by default ~/.cache/speechbrain-protos"""


class ModelSettings(Group):
    """the encoder and the projection"""

    encoder: Annotated[Any, SHARED] = "whisper"
    """whisper, wav2vec2, ast, beats or ecapa; in YAML, also an Encoder of your own"""
    embedding_model: Annotated[Any, SHARED] = None
    """in YAML, an encoder that is trained, and whose output is the embedding: one of ours, or one
    of SpeechBrain's with compute_features"""
    compute_features: Annotated[Any, SHARED] = None
    """in YAML, the features that an embedding_model of SpeechBrain's takes"""
    mean_var_norm: Annotated[Any, SHARED] = None
    """in YAML, their normalisation"""
    encoder_source: Annotated[str | None, FREE] = None
    """pretrained weights: a Hub name, a folder or a checkpoint file"""
    init_from: Annotated[str | None, FREE] = None
    """start from a trained model's weights; its classes may be other ones"""
    encoder_options: dict[str, Any] = {}
    """further arguments of the encoder's class; each may also be given as a setting of its own"""
    freeze: bool = True
    """keep the encoder fixed, and cache its output"""
    tiny: bool = False
    """use a small, random encoder of the same architecture, which needs no download"""
    embedding_dim: PositiveInt | Literal["auto"] | None = "auto"
    """k; auto is 64, or fitted to the factors; null keeps the encoder's own vector"""
    hidden_dim: NonNegativeInt = 128
    """the projection's hidden layer; 0 for none"""
    dropout: Fraction = 0.3
    """on the encoder's vector"""
    classifier: Any = None
    """in YAML, a module from embeddings to scores, in place of the objective's"""
    classifier_bias: bool = True
    """of a linear classifier; one that is explained by factors never has a bias"""
    classifier_norm: bool = False
    """put a LayerNorm before a linear classifier, as AST does; not with factors or ridge"""
    modules: dict[str, Any] = {}
    """in YAML, further modules to train and checkpoint, for a Brain of your own"""


class ObjectiveSettings(Group):
    """the objective"""

    objective: Annotated[str, SHARED] = "prototypes"
    """prototypes, ridge, named, factors, joint, ce, focal, opl, center, variational, aam, glvq,
    grlvq, gmlvq or lgmlvq"""
    codebook: Any = "auto"
    """auto, orthogonal, jlt, simplex, spread, the folder of a model or run whose prototypes to
    share, or your own: a .npy file, a list of rows, or a mapping from class to row"""
    layout: Any = None
    """a table that places each class on named axes and in groups; in YAML, also a mapping"""
    scale: PositiveFloat | Literal["sqrt_k"] | None = None
    """the prototypes' length, or what your own rows are multiplied by: a number, or sqrt_k; giving
    it selects the paper's loss"""
    weight: NonNegativeFloat | list[NonNegativeFloat] | Literal["1/k"] | None = None
    """of the objective's second term: a number, or 1/k; giving it selects the paper's loss"""
    center_rate: Annotated[float, Field(gt=0, le=1)] | None = 0.5
    """of center's centres, which follow Wen et al.'s rule; null leaves them to the optimiser"""
    label_smoothing: Fraction = 0.0
    """in the cross-entropy"""
    penalty: PositiveFloat | None = None
    """ridge's, on the squared weights; by default the best on held-out speakers"""
    keep_sums: Annotated[bool, FREE] = False
    """also put the sums that `teach` needs in the model folder; they reveal its clips"""
    margin: NonNegativeFloat = 0.2
    """aam's angular margin, in radians"""
    cosine_scale: PositiveFloat = 30.0
    """aam's logits are this many times the cosines"""
    prototypes: Any = None
    """in YAML, a prototype extractor of your own"""
    compute_cost: Any = None
    """in YAML, a loss in place of the objective's; the key may also be called loss"""
    prototypes_per_class: PositiveInt = 1
    """for the LVQ objectives"""
    relevance_rank: PositiveInt | None = None
    """limits the rank of gmlvq's and lgmlvq's relevance matrices"""
    learn_prototypes: bool = True
    """False fixes the LVQ prototypes to the codebook, and learns only the metric"""
    lvq_activation: Literal["identity", "sigmoid", "relu"] = "identity"
    """the function applied to the relative distance"""
    lvq_slope: PositiveFloat = 1.0
    """multiplies that function's argument"""


class FactorSettings(Group):
    """named factors"""

    factors: Names = ["pitch_median", "pitch_std", "loudness"]
    """speech, sound, built-in measures, manifest columns, or names in factor_measures; by default
    pitch_median, pitch_std and loudness, and for `named` both sets"""
    free_dim: NonNegativeInt | None = None
    """the dimensions beside the factors'; 0 gives a `named` model with no encoder"""
    factor_measures: dict[str, Any] = {}
    """in YAML, your own measures by name: (samples, sample_rate) -> float"""
    factor_coding: Literal["levels", "continuous"] = "levels"
    """one-hot levels, or one continuous dimension a factor"""
    factor_levels: Annotated[int, Field(ge=2, le=100)] = 3
    """how many levels a numeric factor is cut into"""
    factor_weight: NonNegativeFloat | None = None
    """the weight on the factors' and a layout's dimensions; by default 1, or weight if given"""
    free_weight: NonNegativeFloat | None = None
    """under `factors`, the pull of the free dimensions towards zero; by default 0.005, or
    weight if given"""
    fit_pitch_range: bool = True
    """fit Praat's pitch range to each clip, which removes most octave errors"""
    pitch_ceiling: Annotated[float, Field(ge=200, le=8_000)] | Literal[0] | None = None
    """in Hz, for birds or infants; by default a voice's, lifted for a clip that is all above it;
    0 never lifts it"""
    prosody_branch: bool = True
    """let a small network of their own read pitch and loudness"""


class AugmentSettings(Group):
    """augmentation"""

    views: Annotated[int, Field(ge=0, le=100)] | Literal["auto"] = "auto"
    """also train on this many cached copies of each clip, with other gain, noise, room and band;
    auto is 3, or down to 1 for a frozen encoder and large classes"""
    backgrounds: Annotated[Path | None, FREE] = None
    """a folder of your own background recordings, to mix into the views"""
    negatives: Annotated[Path | None, FREE] = None
    """recordings of none of the classes, for detect and --reject: a folder or a manifest"""
    balance: bool = True
    """repeat the clips of small classes, so that all classes are drawn about equally often"""
    mixup: Annotated[float, Field(ge=0, le=1)] | None = None
    """the share of training clips that are mixed with another; by default none, or half if a clip
    can have several labels"""
    mixup_alpha: PositiveFloat = 10.0
    """mixing ratios are drawn from Beta(alpha, alpha)"""
    mixup_waveforms: bool = False
    """mix the waveforms, as AST does, and not their features; features are then not cached"""
    frequency_mask: NonNegativeInt = 0
    """SpecAugment: the widest mask, in bands"""
    time_mask: NonNegativeInt = 0
    """SpecAugment: the widest mask, in frames"""
    time_shift: NonNegativeInt = 0
    """the most frames that a clip is rolled by"""
    noise: NonNegativeFloat = 0.0
    """the highest level of the uniform noise added to the features"""
    wav_augment: Any = None
    """in YAML, SpeechBrain waveform augmentation; features are then not cached"""
    fea_augment: Any = None
    """in YAML, augmentation of the features, ours or SpeechBrain's"""
    sentence_len: PositiveFloat | None = None
    """train on random crops of this many seconds; features are then not cached"""

    @property
    def trains_on_waveforms(self) -> bool:
        mixes = self.mixup_waveforms and bool(self.mixup)
        return mixes or self.wav_augment is not None or self.sentence_len is not None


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


class Settings(
    DataSettings,
    ModelSettings,
    ObjectiveSettings,
    FactorSettings,
    AugmentSettings,
    OptimiserSettings,
    RunSettings,
):
    """All the groups."""

    @classmethod
    def names(cls, trait: Trait) -> set[str]:
        return {name for name, field in cls.model_fields.items() if trait in field.metadata}
