import numpy as np
import pytest
import torch
from hyperpyyaml import load_hyperpyyaml

from speechbrain_protos import ClassPrototypes, FactorPrototypes, InputError, JointPrototypes
from speechbrain_protos.prototypes.by_name import is_named, read_codebook

CODEBOOKS = ["auto", "orthogonal", "jlt", "simplex", "spread", "nonnegative"]
EXTRACTORS = {
    **{name: lambda name=name: ClassPrototypes(4, 9, name) for name in CODEBOOKS},
    "factors": lambda: FactorPrototypes(3, 9),
    "joint": lambda: JointPrototypes(3, ClassPrototypes(4, 6)),
}


def cosines(codes):
    directions = torch.nn.functional.normalize(codes)
    return (directions @ directions.T)[~torch.eye(len(codes), dtype=torch.bool)]


@pytest.mark.parametrize("name", EXTRACTORS)
def test_extractor_contract(name):
    state = torch.get_rng_state()
    extractor = EXTRACTORS[name]()
    assert torch.equal(state, torch.get_rng_state())
    assert not list(extractor.parameters())

    labels, factors = torch.tensor([3, 0]), torch.eye(3)[:2]
    hard = extractor(labels, factors=factors)
    assert hard.shape == (2, 9)
    assert torch.equal(hard, EXTRACTORS[name]()(labels[:, None], factors=factors[:, None]))
    mix = torch.tensor([[0.3, 0.7]])
    mixed = extractor(mix @ torch.eye(4)[labels], factors=mix @ factors)
    torch.testing.assert_close(mixed, mix @ hard)


@pytest.mark.parametrize("codebook", CODEBOOKS)
def test_rows_have_the_length_asked_for_and_follow_the_seed(codebook):
    codes = ClassPrototypes(5, 7, codebook, scale=3.0).codes
    torch.testing.assert_close(codes.norm(dim=1), torch.full((5,), 3.0))
    assert not torch.allclose(codes, ClassPrototypes(5, 7, codebook, scale=3.0, seed=1).codes)


@pytest.mark.parametrize(
    ("codebook", "classes", "dim", "cosine"),
    [("orthogonal", 6, 6, 0), ("auto", 6, 9, 0), ("simplex", 6, 5, -0.2), ("simplex", 2, 1, -1)],
)
def test_exact_angles(codebook, classes, dim, cosine):
    found = cosines(ClassPrototypes(classes, dim, codebook).codes)
    np.testing.assert_allclose(found, cosine, atol=1e-6)


@pytest.mark.parametrize(
    ("classes", "dim", "most"),
    [(50, 8, 0.36), (50, 16, 0.15), (50, 32, 0.02), (6, 2, 0.501), (12, 3, 5**-0.5 + 0.002)],
)
def test_spread_is_wide(classes, dim, most):
    assert cosines(ClassPrototypes(classes, dim, "auto").codes).max() <= most


@pytest.mark.parametrize(("classes", "dim", "most"), [(10, 64, 0.55), (200, 64, 0.6)])
def test_nonnegative_rows_are_far_apart(classes, dim, most):
    codes = ClassPrototypes(classes, dim, "nonnegative").codes
    assert codes.min() >= 0 and cosines(codes).max() <= most


def test_a_model_gives_its_rows_by_name(tmp_path):
    (model := tmp_path / "model").mkdir()
    (model / "model.json").write_text('{"labels": ["a", "b", "c"], "architecture": {}}')
    torch.save({"prototypes": (old := 3 * torch.eye(6)[:3])}, model / "weights.ckpt")
    for source in (model, str(tmp_path), dict(zip("abc", old.tolist(), strict=True))):
        assert is_named(source)
        rows = read_codebook(source).rows_for(["y", "c", "x", "a"], 6)
        assert torch.equal(rows[[3, 1]], old[[0, 2]])
        everything = torch.cat([rows, old[1:2]])
        torch.testing.assert_close(everything @ everything.T, 9 * torch.eye(5), atol=1e-5, rtol=0)
        assert torch.equal(read_codebook(source).rows_for(["x", "y", "a"], 6), rows[[2, 0, 3]])
    (model / "weights.ckpt").write_text("torn")
    with pytest.raises(InputError, match="Cannot read"):
        read_codebook(model)


def test_own_codebook_keeps_its_values(tmp_path):
    rows = [[1.0, 2.0], [0.0, -3.0]]
    np.save(tmp_path / "codes.npy", rows)
    for codebook in (rows, torch.tensor(rows), str(tmp_path / "codes.npy")):
        assert ClassPrototypes(2, 2, codebook).codes.tolist() == rows


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: ClassPrototypes(10, 4, "orthogonal"), "dim >= 10.*'spread'"),
        (lambda: ClassPrototypes(10, 4, "simplex"), "dim >= 9"),
        (lambda: ClassPrototypes(10, 1), "dim >= 2"),
        (lambda: ClassPrototypes(3, 4, "ortogonal"), "Did you mean 'orthogonal'"),
        (lambda: ClassPrototypes(3, 4, torch.ones(4, 3)), r"\[3, 4\]"),
        (lambda: ClassPrototypes(3, 4, scale=0), "positive"),
        (lambda: ClassPrototypes(3, 4)(torch.tensor([3])), "0 to 2"),
        (lambda: ClassPrototypes(3, 4)(torch.rand(2, 5)), r"\[B, 3\]"),
        (lambda: read_codebook({"a": [1, 0], "b": [1]}), "Cannot read"),
        (lambda: read_codebook({"a": 1, "b": 2}), "one row"),
        (lambda: read_codebook({"a": [1, 0]}).rows_for(["A", "B"], 2), "shares no class"),
        (lambda: FactorPrototypes(9, 8), "Raise the embedding size"),
        (lambda: FactorPrototypes(9, 16)(torch.tensor([0])), "pass factors="),
        (lambda: FactorPrototypes(9, 16)(factors=torch.ones(1, 3)), "coded"),
    ],
)
def test_errors_say_what_to_change(make, advice):
    with pytest.raises(InputError, match=advice):
        make()


def test_loads_from_yaml():
    loss = load_hyperpyyaml("""
        loss: !new:speechbrain_protos.PrototypeLoss
            prototypes: !new:speechbrain_protos.ClassPrototypes
                num_classes: 50
                dim: 768
    """)["loss"]
    assert loss.prototypes.codes.shape == (50, 768)
    assert not list(loss.parameters())


@pytest.mark.parametrize(("count", "dim", "prime"), [(7_205, 192, 89), (5_000, 80, 37)])
def test_many_classes_are_as_far_apart_as_unbiased_bases(count, dim, prime):
    codes = ClassPrototypes(count, dim, scale=1.0).codes
    torch.testing.assert_close(codes.norm(dim=1), torch.ones(count))
    assert (codes[::7] @ codes.T).topk(2).values[:, 1].max() < prime**-0.5 + 1e-5
