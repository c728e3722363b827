"""Every way in gets the same defaults."""

import pytest
import torch
from helpers import assert_same_weights, composed, run_cli
from torch.nn.functional import cosine_similarity

from speechbrain_protos import ClassPrototypes, FactorPrototypes, PrototypeTerm


@pytest.mark.parametrize("encoder", ["whisper", "ecapa"])
def test_a_yaml_file_that_names_only_the_encoder_gives_trains_weights(manifest, tmp_path, encoder):
    (tmp_path / "mine.yaml").write_text(f"encoder: {encoder}")
    brief = ("--tiny", "--debug", "--views", 0, "--output_folder")
    run_cli("train", manifest, "--encoder", encoder, *brief, tmp_path / "a").succeeds()
    run_cli(
        "train", tmp_path / "mine.yaml", "--data_folder", manifest, *brief, tmp_path / "b"
    ).succeeds()
    assert_same_weights(tmp_path / "a", tmp_path / "b")


def test_an_encoder_as_an_object_has_the_defaults_of_its_name(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("encoder: !new:speechbrain_protos.encoders.WhisperEncoder")
    assert composed(path).identity == composed().identity

    path.write_text("embedding_model: !new:speechbrain_protos.encoders.ASTEncoder {frames: 128}")
    hparams = composed(
        path, output_folder=tmp_path, tiny=True, mask_before_norm=True
    ).document.load()
    encoder = hparams["modules"]["embedding_model"]
    assert (encoder.frozen, encoder.max_frames, hparams["classifier"].in_features) == (
        False,
        128,
        64,
    )
    assert encoder.mask_value != 0 and hparams["module_lrs"] == {"embedding_model": 1e-5}


def test_the_default_pull_follows_its_formula_and_only_a_weight_gives_the_papers():
    embeddings, labels = torch.randn(5, 16, generator=torch.manual_seed(0)), torch.arange(5) % 3
    prototypes = ClassPrototypes(3, 16)
    targets = prototypes.codes[labels]
    distance = (embeddings - targets).square().sum(dim=1).mean()
    angle = (1 - cosine_similarity(embeddings, targets)).mean()
    assert PrototypeTerm(prototypes)(embeddings, labels) == pytest.approx(distance / 16 + 5 * angle)
    scaled = PrototypeTerm(ClassPrototypes(3, 16, scale="sqrt_k"))
    assert scaled(embeddings, labels) == PrototypeTerm(prototypes)(embeddings, labels)
    papers = PrototypeTerm(prototypes, weight="1/k")
    assert papers(embeddings, labels) == pytest.approx(distance / 16)

    rectified = embeddings.relu()
    angle = (1 - cosine_similarity(rectified, targets.relu())).mean()
    assert PrototypeTerm(prototypes)(rectified, labels) == pytest.approx(5 * angle)


def test_a_clips_pull_does_not_depend_on_its_batch():
    term, labels = PrototypeTerm(ClassPrototypes(3, 16)), torch.tensor([0, 1])
    signed = torch.randn(2, 16, generator=torch.manual_seed(0))
    for batch in (signed, signed.relu(), torch.stack([signed[0], signed[1].relu()])):
        alone = [term(batch[row : row + 1], labels[row : row + 1]) for row in range(2)]
        assert term(batch, labels) == pytest.approx(sum(alone) / 2)


def test_named_dimensions_have_a_weight_of_their_own_unless_one_is_given():
    embeddings, codes = torch.ones(1, 10), torch.zeros(1, 2)
    for weight, expected in ((None, 2 + 8 * 0.005), ("1/k", 1.0)):
        term = PrototypeTerm(FactorPrototypes(2, 10), weight)
        assert term(embeddings, torch.tensor([0]), factors=codes) == pytest.approx(expected)
