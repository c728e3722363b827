"""Audio classifiers with predefined or learnt prototypes, for SpeechBrain."""

from typing import TYPE_CHECKING

from speechbrain_protos.lazy import lazy_names

if TYPE_CHECKING:
    from speechbrain_protos.cli.train import open_experiment, run_recipe
    from speechbrain_protos.data.augment import Augmentations, Mixup, SpecAugment
    from speechbrain_protos.distributed import per_process
    from speechbrain_protos.errors import InputError
    from speechbrain_protos.explain.contributions import relevance
    from speechbrain_protos.factors.extractor import LayoutPrototypes
    from speechbrain_protos.factors.nuisance import Nuisance, NuisanceLoss
    from speechbrain_protos.factors.space import Space
    from speechbrain_protos.inference.classifier import Classifier
    from speechbrain_protos.losses import PrototypeLoss, PrototypeTerm, TargetLoss
    from speechbrain_protos.model.embedding import FactorBranch, ProjectedEncoder
    from speechbrain_protos.model.folder import load_encoder
    from speechbrain_protos.model.heads import (
        CosineHead,
        LinearHead,
        NamedHead,
        NormedHead,
        TargetHead,
    )
    from speechbrain_protos.model.measured import MeasuredFactors
    from speechbrain_protos.pipeline.teach import teach
    from speechbrain_protos.prototypes import ClassPrototypes, FactorPrototypes, JointPrototypes
    from speechbrain_protos.swap.hook import PrototypeSwap
    from speechbrain_protos.training.brain import Predictions, PrototypeBrain
    from speechbrain_protos.training.closed_form import solve_named, solve_ridge
    from speechbrain_protos.training.schedules import CosineSchedule, StepSchedule
    from speechbrain_protos.training.target_ridge import solve_targets

__version__ = "0.4.0"
__all__ = [
    "Augmentations",
    "ClassPrototypes",
    "Classifier",
    "CosineHead",
    "CosineSchedule",
    "FactorBranch",
    "FactorPrototypes",
    "InputError",
    "JointPrototypes",
    "LayoutPrototypes",
    "LinearHead",
    "MeasuredFactors",
    "Mixup",
    "NamedHead",
    "NormedHead",
    "Nuisance",
    "NuisanceLoss",
    "Predictions",
    "ProjectedEncoder",
    "PrototypeBrain",
    "PrototypeLoss",
    "PrototypeSwap",
    "PrototypeTerm",
    "Space",
    "SpecAugment",
    "StepSchedule",
    "TargetHead",
    "TargetLoss",
    "load_encoder",
    "open_experiment",
    "per_process",
    "relevance",
    "run_recipe",
    "solve_named",
    "solve_ridge",
    "solve_targets",
    "teach",
]
__getattr__ = lazy_names(
    __name__,
    {
        "cli.train": ["open_experiment", "run_recipe"],
        "data.augment": ["Augmentations", "Mixup", "SpecAugment"],
        "distributed": ["per_process"],
        "errors": ["InputError"],
        "factors.extractor": ["LayoutPrototypes"],
        "factors.nuisance": ["Nuisance", "NuisanceLoss"],
        "factors.space": ["Space"],
        "inference.classifier": ["Classifier"],
        "losses": ["PrototypeLoss", "PrototypeTerm", "TargetLoss"],
        "model.embedding": ["FactorBranch", "ProjectedEncoder"],
        "model.folder": ["load_encoder"],
        "model.heads": ["CosineHead", "LinearHead", "NamedHead", "NormedHead", "TargetHead"],
        "model.measured": ["MeasuredFactors"],
        "prototypes": ["ClassPrototypes", "FactorPrototypes", "JointPrototypes"],
        "explain.contributions": ["relevance"],
        "swap.hook": ["PrototypeSwap"],
        "training.brain": ["Predictions", "PrototypeBrain"],
        "training.closed_form": ["solve_named", "solve_ridge"],
        "training.schedules": ["CosineSchedule", "StepSchedule"],
        "training.target_ridge": ["solve_targets"],
        "pipeline.teach": ["teach"],
    },
)
