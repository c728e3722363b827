"""Audio classifiers with predefined or learnt prototypes, for SpeechBrain."""

from typing import TYPE_CHECKING

from speechbrain_protos.lazy import lazy_names

if TYPE_CHECKING:
    from speechbrain_protos.cli.train import open_experiment, run_recipe
    from speechbrain_protos.data.augment import Augmentations, Mixup, SpecAugment
    from speechbrain_protos.errors import InputError
    from speechbrain_protos.factors.extractor import LayoutPrototypes
    from speechbrain_protos.factors.nuisance import Nuisance
    from speechbrain_protos.inference.classifier import Classifier
    from speechbrain_protos.losses import PrototypeLoss, PrototypeTerm
    from speechbrain_protos.prototypes import ClassPrototypes, FactorPrototypes, JointPrototypes
    from speechbrain_protos.scoring.contributions import relevance
    from speechbrain_protos.swap.hook import PrototypeSwap
    from speechbrain_protos.training.brain import PrototypeBrain
    from speechbrain_protos.training.schedules import CosineSchedule, StepSchedule
    from speechbrain_protos.training.teaching import teach

__version__ = "0.3.0"
__all__ = [
    "Augmentations",
    "ClassPrototypes",
    "Classifier",
    "CosineSchedule",
    "FactorPrototypes",
    "InputError",
    "JointPrototypes",
    "LayoutPrototypes",
    "Mixup",
    "Nuisance",
    "PrototypeBrain",
    "PrototypeLoss",
    "PrototypeSwap",
    "PrototypeTerm",
    "SpecAugment",
    "StepSchedule",
    "open_experiment",
    "relevance",
    "run_recipe",
    "teach",
]
__getattr__ = lazy_names(
    __name__,
    {
        "scoring.contributions": ["relevance"],
        "cli.train": ["open_experiment", "run_recipe"],
        "data.augment": ["Augmentations", "Mixup", "SpecAugment"],
        "training.schedules": ["CosineSchedule", "StepSchedule"],
        "errors": ["InputError"],
        "factors.extractor": ["LayoutPrototypes"],
        "factors.nuisance": ["Nuisance"],
        "inference.classifier": ["Classifier"],
        "losses": ["PrototypeLoss", "PrototypeTerm"],
        "prototypes": ["ClassPrototypes", "FactorPrototypes", "JointPrototypes"],
        "swap.hook": ["PrototypeSwap"],
        "training.brain": ["PrototypeBrain"],
        "training.teaching": ["teach"],
    },
)
