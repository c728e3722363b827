import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from speechbrain.nnet.losses import classification_error
from torch.utils._python_dispatch import TorchDispatchMode

from speechbrain_protos import ClassPrototypes
from speechbrain_protos.losses import RelativeDistanceLoss
from speechbrain_protos.lvq import GLVQ, GMLVQ, GRLVQ, LGMLVQ, LVQHead
from speechbrain_protos.lvq.functional import distances, unit_trace

METRICS = [("identity", None), ("diagonal", None), ("full", None), ("full", 2), ("local", 3)]


def random_head(metric, rank):
    torch.manual_seed(0)
    head = LVQHead(3, 4, metric, prototypes_per_class=2, rank=rank).double()
    if head.q.requires_grad:
        head.q.data.normal_()
    return head


@pytest.mark.parametrize(("metric", "rank"), METRICS)
def test_distances_and_gradients_match_the_definition(metric, rank):
    head = random_head(metric, rank)
    points = torch.randn(5, 4, dtype=torch.float64, requires_grad=True)
    q, w = head.q.detach().numpy(), head.prototypes.detach().numpy()
    expected, by_points = np.zeros((5, 6)), np.zeros((5, 4))
    for i, p in np.ndindex(5, 6):
        own = np.diag(q) if q.ndim == 1 else q if q.ndim == 2 else q[p]
        relevance, offset = own.T @ own / np.trace(own.T @ own), points[i].detach().numpy() - w[p]
        expected[i, p] = offset @ relevance @ offset
        by_points[i] += 2 * relevance @ offset
    found = head.distances(points)
    np.testing.assert_allclose(found.detach(), expected)
    np.testing.assert_allclose(torch.autograd.grad(found.sum(), points)[0], by_points)
    np.testing.assert_allclose(head(points).detach(), -expected.reshape(5, 3, 2).min(axis=2))
    np.testing.assert_allclose(head.relevance_matrix().diagonal(dim1=-2, dim2=-1).sum(-1), 1)
    inputs = points, head.prototypes, head.q
    assert torch.autograd.gradcheck(lambda x, w, q: distances(x, w, unit_trace(q)), inputs)


@pytest.mark.parametrize(("metric", "rank"), METRICS)
@pytest.mark.parametrize("coincide", [False, True])
def test_a_point_on_a_prototype_gives_no_nan(metric, rank, coincide):
    head = random_head(metric, rank).float()
    if coincide:
        head.prototypes.data[:] = 1.0
    points = head.prototypes.detach()[::2].clone().requires_grad_()
    loss = RelativeDistanceLoss()(points, head(points), torch.arange(3))
    loss.backward()
    gradients = [p.grad for p in (points, *head.parameters()) if p.requires_grad]
    assert all(tensor.isfinite().all() for tensor in [loss, *gradients])


@pytest.mark.parametrize("metric", ["identity", "diagonal", "full"])
def test_a_global_metric_builds_no_cube(metric):
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    head, points = LVQHead(20, 16, metric), torch.randn(30, 16)
    with Watch():
        head(points).sum().backward()
    assert max(sizes) == 30 * 20


def test_fixed_codes_stay_while_the_metric_learns():
    codes = ClassPrototypes(3, 4).codes
    head = LVQHead(3, 4, codes=codes)
    head.initialise(torch.randn(9, 4), torch.arange(9) % 3)
    assert torch.equal(head.prototypes, codes)
    assert [name for name, p in head.named_parameters() if p.requires_grad] == ["q"]


def test_calibration_recovers_the_true_temperature():
    torch.manual_seed(0)
    head, points = LVQHead(3, 4), torch.randn(6_000, 4)
    head.calibrate(points, torch.distributions.Categorical(logits=head(points) / 0.5).sample())
    assert head.temperature.item() == pytest.approx(0.5, rel=0.15)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("model", [GLVQ, GRLVQ, GMLVQ, LGMLVQ])
def test_scikit_learn_checks(model):
    outcomes = check_estimator(model(max_iter=10), on_fail=None)
    assert len(outcomes) > 40
    assert [(o["check_name"], o["exception"]) for o in outcomes if o["status"] == "failed"] == []


@pytest.mark.parametrize(("model", "least"), [(GMLVQ, 0.95), (LGMLVQ, 0.98)])
def test_digits(model, least):
    table, labels = load_digits(return_X_y=True)
    train, test, y, truth = train_test_split(table / 16, labels, test_size=0.3, random_state=0)
    assert model().fit(train, y).score(test, truth) >= least


@pytest.mark.parametrize("model", [GLVQ(2), GRLVQ(), GMLVQ(n_components=2), LGMLVQ(2)], ids=repr)
def test_fitted_attributes_are_the_model(model):
    table, labels = load_wine(return_X_y=True)  # its features' units differ a thousandfold
    model.set_params(random_state=0).fit(table, labels)
    offsets = table[:, None] - model.prototypes_
    matrices = np.broadcast_to(model.relevance_matrix_, (len(model.prototypes_), 13, 13))
    squared = np.einsum("npi,pij,npj->np", offsets, matrices, offsets)
    assert (model.prototype_labels_[squared.argmin(axis=1)] == model.predict(table)).all()
    assert model.score(table, labels) > (0.7 if isinstance(model, GLVQ) else 0.96)
    if hasattr(model, "transform"):
        moved = model.transform(table) - model.transform(model.prototypes_[:1])
        np.testing.assert_allclose((moved**2).sum(axis=1), squared[:, 0], rtol=1e-6)


def test_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), GMLVQ(random_state=0))
    search = GridSearchCV(pipeline, {"gmlvq__prototypes_per_class": [1, 2]}, cv=3)
    assert search.fit(*load_iris(return_X_y=True)).best_score_ > 0.94


def test_the_head_is_a_speechbrain_classifier():
    head, labels = LVQHead(3, 4), torch.arange(3)[:, None]
    embeddings = head.prototypes.detach()[:, None]
    logits = head(embeddings)
    assert logits.shape == (3, 1, 3)
    assert classification_error(logits, labels) == 0
    assert RelativeDistanceLoss()(embeddings, logits, labels).item() == pytest.approx(-1, abs=1e-4)


def test_each_class_can_have_its_own_number_of_prototypes():
    centres = np.array([[0.0, 0], [-9, 0], [0, 9], [9, 0]])
    table = centres.repeat(20, axis=0) + np.random.default_rng(0).normal(0, 0.3, (80, 2))
    labels = np.repeat(["in", "out", "out", "out"], 20)
    model = GLVQ([1, 3], max_iter=1, random_state=0).fit(table, labels)
    assert model.prototype_labels_.tolist() == ["in", "out", "out", "out"]
    assert np.linalg.norm(centres[:, None] - model.prototypes_, axis=2).min(axis=1).max() < 1
    assert model.score(table, labels) == 1


def test_a_class_may_have_fewer_points_than_prototypes():
    head, points = LVQHead(2, 1, prototypes_per_class=3), torch.tensor([[1.0], [1], [5], [7]])
    head.initialise(points, torch.tensor([0, 0, 1, 1]))
    assert [set(row) for row in head.prototypes.view(2, 3).tolist()] == [{1}, {5, 7}]


def test_weights_move_the_border_whatever_their_sum():
    labels = np.arange(400) % 2
    table = np.random.default_rng(0).normal(labels)[:, None]
    weights = np.where(labels, 5.0, 1.0)
    plain, heavy, scaled = (
        GLVQ().fit(table, labels, sample_weight=w).predict(table).mean()
        for w in (None, weights, weights / weights.sum())
    )
    assert heavy > plain + 0.2
    assert scaled == pytest.approx(heavy, abs=0.03)


@pytest.mark.parametrize(
    "wrong",
    [
        {"prototypes_per_class": [1, 2]},
        {"prototypes_per_class": [1, 0, 1]},
        {"prototypes_per_class": 1.5},
        {"activation": "tanh"},
        {"slope": 0},
        {"regularization": -1},
        {"max_iter": 0},
        {"n_components": 0},
    ],
    ids=str,
)
def test_a_wrong_parameter_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        GMLVQ(**wrong).fit(*load_iris(return_X_y=True))
