"""The flags: their types, and their entries in `--help`, which is the text under each name.

`Settings` are the keys that a run itself reads from its YAML file, as a `Brain` reads its run
options. Their defaults add nothing to a recipe. Every other flag has no default here: it is a key
that the file's objects refer to, or a shortcut that rewrites those objects.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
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
    as_list,
    user_cache,
)


class DataSettings(Group):
    """data"""

    data_folder: Annotated[Path, FREE, SHARED]
    """the corpus: a folder, or a manifest"""
    more_data: Annotated[list[Path], BeforeValidator(as_list), FREE, SHARED] = []
    """further folders, manifests or corrected label files; each DATA after the first is one"""
    corpus: Annotated[Any, FREE, SHARED] = None
    """in YAML, a reader for data_folder; by default class folders or a manifest"""
    train_annotation: Annotated[Path | None, FREE, SHARED] = None
    """SpeechBrain's manifest of the training clips, in place of reading data_folder"""
    valid_annotation: Annotated[Path | None, FREE, SHARED] = None
    """the same, of the validation clips"""
    test_annotation: Annotated[Path | None, FREE, SHARED] = None
    """the same, of the test clips"""
    label_column: Annotated[str, SHARED] = "label"
    """the manifest's column that holds the labels"""
    label_separator: Annotated[str | None, SHARED] = None
    """what parts the labels in one cell, beside ; and |; giving it makes the data multi-label"""
    targets: Annotated[Names, SHARED] = []
    """columns of numbers to predict, in place of a class; as a flag, it also writes their loss"""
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
    find_sound: Annotated[bool, SHARED] = False
    """cut the silence or room noise from around a loosely cut clip"""
    views: Annotated[int, Field(ge=0, le=100)] | Literal["auto"] | list[NonNegativeInt] = 0
    """also train on this many cached copies of each clip, with other gain, noise, room and band;
    auto is 3, or down to 1 for a frozen encoder and large classes; a list gives their numbers"""
    backgrounds: Annotated[Path | None, FREE] = None
    """a folder of your own background recordings, to mix into the views"""
    negatives: Annotated[Path | None, FREE] = None
    """recordings of none of the classes, for detect and --reject: a folder or a manifest"""
    balance: bool = False
    """repeat the clips of small classes, so that all classes are drawn about equally often"""
    min_batches: PositiveInt = 1
    """an epoch repeats a small corpus until it has this many batches"""
    sentence_len: PositiveFloat | None = None
    """train on random crops of this many seconds; features are then not cached"""
    cache_folder: Annotated[Path, FREE] = Field(default_factory=user_cache)
    """where decoded audio, features and factors are kept; by default ~/.cache/speechbrain-protos"""


class RunSettings(Group):
    """the run"""

    output_folder: Annotated[Path, FREE, SHARED]
    """where the run goes; the same command again resumes it"""
    seed: Annotated[int, Field(ge=0, lt=2**32), SHARED] = 0
    """fixes the initial weights, the codebook, the batch order and each batch's augmentation"""
    init_from: Annotated[str | None, FREE] = None
    """start from a trained model's weights; its classes may be other ones"""
    test_epoch: Literal["last", "best"] = "last"
    """test and export the last epoch, or the best on validation"""
    test_only: Annotated[bool, FREE] = False
    """test the run's checkpoint, and train nothing"""
    scores_only: Annotated[bool, FREE] = False
    """write the scores, and no model, report or recipe, as compare's runs do"""
    keep_model: Annotated[bool, FREE] = False
    """with scores_only, write the model too, as compare --trials needs"""
    keep_sums: Annotated[bool, FREE] = False
    """also put the sums that `teach` needs in the model folder; they reveal its clips"""
    keep_optimizer: Annotated[bool, FREE] = True
    """False drops a finished run's optimiser state, which is two thirds of its checkpoints"""
    debug: bool = False
    """train for two epochs of two batches"""
    grad_accumulation_factor: PositiveInt = 1
    """batches for each update"""
    max_grad_norm: PositiveFloat = 5.0
    """gradients are clipped to this norm"""
    nonfinite_patience: Annotated[NonNegativeInt, FREE] = 3
    """stop after an epoch with more skipped, non-finite updates than this"""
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
    ckpt_interval_minutes: Annotated[NonNegativeFloat, FREE] = 15
    """also save this often within an epoch; 0 for never"""
    ckpt_interval_steps: Annotated[NonNegativeInt, FREE] = 0
    """the same, in batches"""
    noprogressbar: Annotated[bool, FREE] = False
    """hide the progress bars"""


class Settings(DataSettings, RunSettings):
    """What a run reads from its YAML file, beside the objects."""


class Shortcuts(Group):
    """shortcuts, which rewrite the file's objects"""

    objective: Annotated[str, SHARED]
    """prototypes, ridge, named, factors, joint, ce, focal, opl, center, variational, aam, glvq,
    grlvq, gmlvq or lgmlvq"""
    encoder: Annotated[Any, SHARED]
    """whisper, wav2vec2, ast, beats or ecapa; in YAML, also an Encoder of your own"""
    encoder_options: dict[str, Any]
    """further arguments of the encoder's class; each may also be given as a flag of its own"""
    layout: Any
    """a table that places each class on named axes and in groups; in YAML, also a mapping"""
    nuisance: Annotated[Names, SHARED]
    """columns, such as the recorder or the site, that the model must not take the class from"""
    free_dim: NonNegativeInt | None
    """the dimensions beside the factors'; 0 gives a `named` model with no encoder"""
    classifier_norm: bool
    """put a LayerNorm before a linear classifier, as AST does; not with factors or ridge"""
    learn_prototypes: bool
    """False fixes the LVQ prototypes to the codebook, and learns only the metric"""
    mixup_waveforms: bool
    """mix the waveforms, as AST does, and not their features; features are then not cached"""
    schedule: Literal["cosine", "step", "constant"]
    """cosine, to zero; step, by lr_decay an epoch; or constant"""
    decoupled_decay: bool
    """as in AdamW; False adds the decay to the gradient, as Adam does"""


class ModelKeys(Group):
    """the encoder and the projection"""

    encoder_source: Annotated[str | None, FREE]
    """pretrained weights: a Hub name, a folder or a checkpoint file"""
    freeze: bool
    """keep the encoder fixed, and cache its output"""
    tiny: bool
    """use a small, random encoder of the same architecture, which needs no download"""
    embedding_dim: PositiveInt | Literal["auto"] | None
    """k; auto is 64, or fitted to the factors; null keeps the encoder's own vector"""
    hidden_dim: NonNegativeInt
    """the projection's hidden layer; 0 for none"""
    dropout: Fraction
    """on the encoder's vector"""
    classifier_bias: bool
    """of a linear classifier; one that is explained by factors never has a bias"""


class ObjectiveKeys(Group):
    """the objective"""

    codebook: Any
    """auto, orthogonal, jlt, simplex, spread, the folder of a model or run whose prototypes to
    share, or your own: a .npy file, a list of rows, or a mapping from class to row"""
    scale: PositiveFloat | Literal["sqrt_k"] | None
    """the prototypes' length, or what your own rows are multiplied by: a number, or sqrt_k; as a
    flag, it also sets a null weight to 1/k"""
    weight: NonNegativeFloat | list[NonNegativeFloat] | Literal["1/k"] | None
    """of the objective's second term: a number, or 1/k; giving it selects the paper's loss"""
    center_rate: Annotated[float, Field(gt=0, le=1)] | None
    """of center's centres, which follow Wen et al.'s rule; null leaves them to the optimiser"""
    label_smoothing: Fraction
    """in the cross-entropy"""
    penalty: PositiveFloat | None
    """ridge's, on the squared weights; by default the best on held-out speakers"""
    margin: NonNegativeFloat
    """aam's angular margin, in radians"""
    cosine_scale: PositiveFloat
    """aam's logits are this many times the cosines"""
    prototypes_per_class: PositiveInt
    """for the LVQ objectives"""
    relevance_rank: PositiveInt | None
    """limits the rank of gmlvq's and lgmlvq's relevance matrices"""
    lvq_activation: Literal["identity", "sigmoid", "relu"]
    """the function applied to the relative distance"""
    lvq_slope: PositiveFloat
    """multiplies that function's argument"""


class FactorKeys(Group):
    """named factors"""

    factors: Annotated[Names, Field(min_length=1)]
    """speech, sound, built-in measures, manifest columns, or names in factor_measures; by default
    pitch_median, pitch_std and loudness, and for `named` both sets"""
    factor_measures: dict[str, Any]
    """in YAML, your own measures by name: (samples, sample_rate) -> float"""
    factor_coding: Literal["levels", "continuous"]
    """one-hot levels, or one continuous dimension a factor"""
    factor_levels: Annotated[int, Field(ge=2, le=100)]
    """how many levels a numeric factor is cut into"""
    factor_weight: NonNegativeFloat | None
    """the weight on the factors' and a layout's dimensions; by default 1, or weight if given"""
    free_weight: NonNegativeFloat | None
    """under `factors`, the pull of the free dimensions towards zero; by default 0.005, or
    weight if given"""
    fit_pitch_range: bool
    """fit Praat's pitch range to each clip, which removes most octave errors"""
    pitch_ceiling: Annotated[float, Field(ge=200, le=8_000)] | Literal[0] | None
    """in Hz, for birds or infants; by default a voice's, lifted for a clip that is all above it;
    0 never lifts it"""
    prosody_branch: bool
    """let a small network of their own read pitch and loudness"""


class AugmentKeys(Group):
    """augmentation of each batch"""

    mixup: Annotated[float, Field(ge=0, le=1)] | None
    """the share of training clips that are mixed with another; null is none, or half if a clip
    can have several labels"""
    mixup_alpha: PositiveFloat
    """mixing ratios are drawn from Beta(alpha, alpha)"""
    frequency_mask: NonNegativeInt
    """SpecAugment: the widest mask, in bands"""
    time_mask: NonNegativeInt
    """SpecAugment: the widest mask, in frames"""
    time_shift: NonNegativeInt
    """the most frames that a clip is rolled by"""
    noise: NonNegativeFloat
    """the highest level of the uniform noise added to the features"""


class OptimiserKeys(Group):
    """optimisation"""

    number_of_epochs: Annotated[PositiveInt, FREE]
    """may be raised for a finished run"""
    batch_size: PositiveInt
    """for each process"""
    num_workers: Annotated[NonNegativeInt, FREE]
    """processes that read batches ahead"""
    lr: PositiveFloat
    """the peak learning rate"""
    encoder_lr: PositiveFloat | None
    """the encoder's own peak rate, unless it is frozen; null for lr"""
    classifier_lr: PositiveFloat | None
    """the classifier's own peak rate; by default lr"""
    betas: tuple[Fraction, Fraction]
    """Adam's"""
    weight_decay: NonNegativeFloat
    """the weights' decay"""
    warmup_steps: NonNegativeInt
    """of linearly rising rate"""
    lr_decay: PositiveFloat
    """the step schedule's factor"""
    lr_decay_from: PositiveInt
    """the step schedule first decays at the end of this epoch"""


GROUPS: list[type[Group]] = [
    DataSettings,
    Shortcuts,
    ModelKeys,
    ObjectiveKeys,
    FactorKeys,
    AugmentKeys,
    OptimiserKeys,
    RunSettings,
]
FLAGS = {name: field for group in GROUPS for name, field in group.model_fields.items()}


def flags_that_are(trait: Trait) -> set[str]:
    return {name for name, field in FLAGS.items() if trait in field.metadata}
