"""Building a `Head` from a stored model's description, or from a recipe's `classifier`."""

from torch import nn

from speechbrain_protos.factors.space import Space
from speechbrain_protos.lvq.head import METRICS, LVQHead
from speechbrain_protos.model.description import Architecture
from speechbrain_protos.model.heads import (
    CosineHead,
    Head,
    LinearHead,
    LobeHead,
    MetricHead,
    NamedHead,
    NormedHead,
    TargetHead,
)


def stored_head(shape: Architecture) -> Head:
    """The head that a model folder describes, without its weights."""
    sizes = shape.dim, shape.num_classes
    if shape.head in METRICS:
        metric = METRICS[shape.head]
        rank = shape.relevance_rank if metric in ("full", "local") else None
        return MetricHead(shape.num_classes, shape.dim, metric, shape.prototypes_per_class, rank)
    if shape.head == "named":
        return NamedHead(*sizes, Space(factor_dim=shape.factor_dim, layout_dim=shape.layout_dim))
    if shape.head == "cosine":
        return CosineHead(*sizes, shape.cosine_scale)
    return {"linear": LinearHead, "normed": NormedHead}[shape.head](*sizes, shape.bias)


def head_of(classifier: nn.Module) -> Head:
    """A head that shares its weights with a recipe's `classifier`."""
    if type(classifier) in (LinearHead, NormedHead, CosineHead, NamedHead, TargetHead):
        assert isinstance(classifier, Head)
        return classifier
    head: Head
    if type(classifier) is nn.Linear:
        head = LinearHead(classifier.in_features, classifier.out_features, bias=False)
    elif type(classifier) is LVQHead and isinstance(classifier.per_class, int):
        sizes = classifier.num_classes, classifier.prototypes.shape[1]
        head = MetricHead(*sizes, classifier.metric, classifier.per_class, classifier.rank)
        head.seed = classifier.seed
    else:
        return LobeHead(classifier)
    for name, parameter in classifier.named_parameters():
        head.register_parameter(name, parameter)
    return head
