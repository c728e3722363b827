"""Average precision, thresholds and the loss, for several labels a clip."""

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score
from torch.nn.functional import binary_cross_entropy_with_logits

from speechbrain_protos import ClassPrototypes, InputError, PrototypeLoss
from speechbrain_protos.losses import FocalLoss
from speechbrain_protos.tasks.several_labels import SeveralLabels, precision_parts


def test_the_parts_of_average_precision_are_each_clips_influence():
    draw = np.random.default_rng(0)
    present = draw.random(40) < 0.4
    scores = (present + draw.normal(0, 0.7, 40)).round(1)  # with ties
    average = average_precision_score(present, scores)
    nudged = [
        average_precision_score(present, scores, sample_weight=1 + 1e-6 * row) for row in np.eye(40)
    ]
    expected = average + 40 * (np.array(nudged) - average) / 1e-6
    assert precision_parts(scores, present) == pytest.approx(expected, abs=1e-4)


def test_each_class_gets_its_own_threshold():
    labels = torch.tensor([[1.0, 0.0], [0.0, 1.0]]).repeat(300, 1)
    task = SeveralLabels("ab")
    task.fit_thresholds(labels.numpy(), 0.2 * labels.numpy() + [0.1, 0.6])
    low, high = task.thresholds
    assert 0.1 < low < 0.3 and 0.6 < high < 0.8


def test_a_clip_belongs_at_the_sum_of_its_prototypes():
    prototypes, logits = ClassPrototypes(3, 8), torch.arange(9.0).reshape(3, 3) - 4
    first, second, _ = prototypes.codes
    embeddings = torch.stack([first + second, second, torch.zeros(8)])
    targets = torch.tensor([[1, 1, 0], [0, 1, 0], [0, 0, 0]])
    loss = PrototypeLoss(prototypes, multi_label=True)
    binary = binary_cross_entropy_with_logits(logits, targets.float(), reduction="none").sum(dim=1)
    assert loss(embeddings, logits, targets).item() == pytest.approx(binary.mean().item())
    # A batch with one label in every row is still multi-label.
    assert loss(embeddings[1:2], logits[1:2], targets[1:2]).item() == pytest.approx(
        binary[1].item()
    )
    with pytest.raises(InputError, match="FocalLoss takes one label"):
        FocalLoss()(embeddings, logits, targets)
