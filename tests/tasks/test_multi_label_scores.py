"""Average precision, thresholds and the loss, for several labels a clip."""

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score
from torch.nn.functional import binary_cross_entropy_with_logits

from speechbrain_protos import ClassPrototypes, InputError, PrototypeLoss
from speechbrain_protos.data.augment import Augmentations, Mixup
from speechbrain_protos.losses import FocalLoss
from speechbrain_protos.tasks.average_precision import precision_parts
from speechbrain_protos.tasks.intervals import interval
from speechbrain_protos.tasks.several_labels import SeveralLabels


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


def test_the_interval_of_map_holds_the_score_on_new_speakers():
    draw, task, speakers = np.random.default_rng(0), SeveralLabels("abcd"), np.arange(160) // 8

    def answers(speakers):
        labels = (draw.random((len(speakers), 4)) < 0.25).astype(float)
        skill = draw.uniform(0.3, 3, speakers.max() + 1)[speakers, None]
        return labels, skill * labels + draw.normal(size=labels.shape)

    true = average_precision_score(*answers(np.arange(40_000) // 8))
    ends = [interval(task.main_parts(*answers(speakers)), speakers) for _ in range(200)]
    assert np.mean([end["ci_low"] <= true <= end["ci_high"] for end in ends]) > 0.92
    assert np.mean([end["ci_high"] - end["ci_low"] for end in ends]) < 0.25


def test_focal_loss_for_several_labels_is_the_sigmoid_one():
    logits, targets = torch.tensor([[2.0, -1.0], [0.5, 0.0]]), torch.tensor([[1.0, 1], [0, 0]])
    right = torch.where(targets > 0, logits, -logits).sigmoid()
    expected = -((1 - right) ** 2 * right.log()).sum(dim=1).mean()
    assert FocalLoss(multi_label=True)(logits, logits, targets).item() == pytest.approx(
        expected.item()
    )


def test_a_missing_or_an_extra_label_is_doubted():
    labels, fitted = np.array([[1, 0], [1, 1], [0, 1]]), np.array([[0.9, 0.8], [0.1, 1], [0, 0.9]])
    others, leads = SeveralLabels("ab").other_labels(labels, fitted)
    assert others[:2].tolist() == [[True, True], [False, True]]
    assert leads == pytest.approx([0.6, 0.8, -0.8])


def test_mixup_saturates_the_labels_and_mixes_the_factors_linearly():
    torch.manual_seed(0)
    mixup = Augmentations(Mixup(1.0, num_classes=2, multi_label=True))
    mixed, _ = mixup(torch.eye(2), torch.ones(2))
    assert torch.equal(mixup.replicate_values(torch.eye(2)), mixed)
    assert torch.equal(mixup.replicate_labels(torch.eye(2)), (3 * mixed).clamp(max=1))
