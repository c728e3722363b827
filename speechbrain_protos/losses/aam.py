"""Additive angular margin softmax (Deng et al., 2019), on SpeechBrain's margin."""

from collections.abc import Mapping

from torch import Tensor

from speechbrain_protos.errors import InputError
from speechbrain_protos.losses.base import Loss, Step
from speechbrain_protos.needs import LOG_PROBABILITIES

COSINE_SCALE = 30.0


class AngularMarginLoss(Loss):
    """Cross-entropy after widening the angle to the right class. Logits are `scale` × cosines.

    As a recipe's `compute_cost` it takes plain cosines, as SpeechBrain's own does.

    >>> import torch
    >>> AngularMarginLoss(margin=0.0)(torch.zeros(1, 8), torch.zeros(1, 2), torch.tensor([0]))
    tensor(0.6931)
    """

    name = "aam"
    rules_out: Mapping[str, str] = {
        **Loss.rules_out,
        LOG_PROBABILITIES: "aam's are cosines. Choose another objective, or freeze the encoder",
    }
    reads_embeddings = False
    needs_classifier = "CosineHead"

    def __init__(
        self, margin: float = 0.2, scale: float = COSINE_SCALE, label_smoothing: float = 0.0
    ):
        # Imported here, since the other losses need only torch.
        from speechbrain.nnet.losses import AdditiveAngularMargin

        super().__init__(label_smoothing)
        self.scale = scale
        self.margin = AdditiveAngularMargin(margin, scale)

    def logits_of(self, predictions: Tensor) -> Tensor:
        if predictions.abs().max() > 1.05:  # half precision overshoots a little
            raise InputError(
                "AngularMarginLoss takes cosines, and these predictions are not. Make the "
                "classifier speechbrain.lobes.models.ECAPA_TDNN.Classifier, with no softmax."
            )
        return self.scale * predictions

    def compute(self, step: Step) -> dict[str, Tensor]:
        logits = self.margin(step.logits / self.scale, step.shares)
        return {"aam": self.cross_entropy(step._replace(logits=logits))}
