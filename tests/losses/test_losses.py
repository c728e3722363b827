"""Every loss against NumPy, a clip at a time, and its gradient against finite differences."""

import numpy as np
import pytest
import torch
from scipy.special import expit, log_softmax

from speechbrain_protos import ClassPrototypes, FactorPrototypes, InputError, losses
from speechbrain_protos.explain.contributions import relevance

B, C, K = 6, 3, 5
DRAW = np.random.default_rng(0)
Z, LOGITS = DRAW.normal(size=(B, K)), -DRAW.uniform(0.2, 4, size=(B, C))
LABELS, SOFT = np.array([0, 1, 2, 0, 1, 0]), DRAW.dirichlet(np.ones(C), B)
CODES = ClassPrototypes(C, K, scale=2.0)
V, WEIGHTS = CODES.codes.double().numpy(), [0.0, 0.25, 0.5, 1.0, 2.0]


def ce(z, logits, y):
    return np.mean([-y[i] @ log_softmax(logits[i]) for i in range(B)])


def pull(z, y, weight):
    return np.mean([np.sum(weight * (z[i] - y[i] @ V) ** 2) for i in range(B)])


def focal(z, logits, y):
    log_p = log_softmax(logits, axis=1)
    return np.mean([-np.sum(y[i] * (1 - np.exp(log_p[i])) ** 2 * log_p[i]) for i in range(B)])


def opl(z, logits, y):
    pairs = [(i, j) for i in range(B) for j in range(B) if i != j]
    cosines = [z[i] @ z[j] / np.linalg.norm(z[i]) / np.linalg.norm(z[j]) for i, j in pairs]
    same = np.array([y[i] @ y[j] for i, j in pairs])
    within, between = np.average(cosines, weights=same), np.average(cosines, weights=1 - same)
    return ce(z, logits, y) + 0.7 * (1 - within + 0.5 * between)


def aam(z, logits, y):
    cosines = logits / 30
    return ce(z, 30 * (y * np.cos(np.arccos(cosines) + 0.2) + (1 - y) * cosines), y)


def lvq(phi):
    def reference(z, logits, y):
        total = 0
        for i, c in np.ndindex(B, C):
            right, rival = -logits[i, c], np.delete(-logits[i], c).min()
            total += y[i, c] * phi(2 * (right - rival) / (right + rival))
        return total / B

    return reference


def center_loss():
    loss = losses.CenterLoss(C, K, weight=0.3, rate=None)
    loss.centers.data = CODES.codes.clone()
    return loss


CASES = {
    "ce": (losses.CrossEntropyLoss(), ce),
    "smoothed": (losses.CrossEntropyLoss(0.3), lambda z, g, y: ce(z, g, 0.7 * y + 0.1)),
    "prototypes": (
        losses.PrototypeLoss(CODES, "1/k"),
        lambda z, g, y: ce(z, g, y) + pull(z, y, 1 / K),
    ),
    "weighted": (
        losses.PrototypeLoss(CODES, WEIGHTS),
        lambda z, g, y: ce(z, g, y) + pull(z, y, np.array(WEIGHTS)),
    ),
    "focal": (losses.FocalLoss(), focal),
    "opl": (losses.OrthogonalProjectionLoss(0.7), opl),
    "center": (center_loss(), lambda z, g, y: ce(z, g, y) + pull(z, y, 0.15)),
    "variational": (
        losses.VariationalLoss(CODES, 0.5),
        lambda z, g, y: ce(z, g, y) + pull(z, y, 0.25),
    ),
    "aam": (losses.AngularMarginLoss(), aam),
    "lvq identity": (losses.RelativeDistanceLoss("identity", 2), lvq(lambda x: x)),
    "lvq sigmoid": (losses.RelativeDistanceLoss("sigmoid", 2), lvq(expit)),
    "lvq relu": (losses.RelativeDistanceLoss("relu", 2), lvq(lambda x: max(x, 0))),
}


def slopes(function, point):
    steps = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    return np.reshape(
        [(function(point + h) - function(point - h)) / 2e-6 for h in steps], point.shape
    )


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient_match_the_reference(name, soft):
    loss, reference = CASES[name]
    y = SOFT if soft else np.eye(C)[LABELS]
    z, logits = torch.tensor(Z, requires_grad=True), torch.tensor(LOGITS, requires_grad=True)
    value = loss(z, logits, torch.tensor(SOFT if soft else LABELS))
    by_z, by_logits = torch.autograd.grad(value, (z, logits), materialize_grads=True)
    assert value.item() == pytest.approx(reference(Z, LOGITS, y), abs=1e-5)
    np.testing.assert_allclose(by_z, slopes(lambda z: reference(z, LOGITS, y), Z), atol=1e-5)
    np.testing.assert_allclose(by_logits, slopes(lambda g: reference(Z, g, y), LOGITS), atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_loss_contract(name):
    loss = CASES[name][0]
    z, logits = torch.tensor(Z).bfloat16(), torch.tensor(LOGITS).bfloat16()
    labels = torch.tensor(LABELS)
    plain = loss(z.float(), logits.float(), labels)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(loss(z[:, None], logits[:, None], labels[:, None]), plain)
    assert loss(z[:1], logits[:1], labels[:1]).isfinite()
    with pytest.raises(InputError, match="replicate the labels"):
        loss(z, logits, labels[:3])
    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend="eager")
    for targets in (labels, torch.eye(C)[labels]):
        torch.testing.assert_close(compiled(z, logits, targets), plain)


def test_variational_term_is_the_kl_divergence():
    z, log_variance = torch.tensor(Z), torch.tensor(DRAW.normal(size=(B, K)))
    terms = losses.VariationalLoss(CODES, 1.0).terms(
        z, torch.tensor(LOGITS), torch.tensor(LABELS), log_variance=log_variance
    )
    normal = torch.distributions.Normal
    pair = normal(z, (log_variance / 2).exp()), normal(torch.tensor(V[LABELS]), 1.0)
    torch.testing.assert_close(terms["kl"], torch.distributions.kl_divergence(*pair).sum(1).mean())


def test_a_missing_factor_is_left_out():
    z = torch.tensor([[2.0, 3.0, 4.0]], requires_grad=True)
    term = losses.PrototypeTerm(FactorPrototypes(2, 3), weight=1.0)
    value = term(z, torch.tensor([0]), factors=torch.tensor([[1.0, torch.nan]]))
    value.backward()
    assert value.item() == 1 + 16
    assert z.grad.tolist() == [[2.0, 0.0, 8.0]]


def test_wrong_shapes_say_what_to_change():
    loss, logits, labels = losses.PrototypeLoss(CODES), torch.zeros(B, C), torch.tensor(LABELS)
    with pytest.raises(InputError, match="dim to the embedding size, 7"):
        loss(torch.zeros(B, 7), logits, labels)
    with pytest.raises(InputError, match="pool over time"):
        loss(torch.zeros(B, 4, K), logits, labels)
    with pytest.raises(InputError, match="one a dimension"):
        losses.PrototypeLoss(CODES, weight=[1.0, 2.0])


def test_relevance_columns_sum_to_the_logits():
    head, z = torch.nn.Linear(K, C, bias=False), torch.randn(B, 1, K)
    matrix = relevance(z, head.weight)
    torch.testing.assert_close(matrix.sum(dim=1), head(z[:, 0]))
    assert matrix[2, 4, 1] == z[2, 0, 4] * head.weight[1, 4]
