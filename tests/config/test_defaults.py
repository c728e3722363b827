"""Every way in gets the same defaults."""

import pytest
import torch
from helpers import ROOT, assert_same_weights, run_cli
from torch.nn.functional import cosine_similarity

from speechbrain_protos import ClassPrototypes, FactorPrototypes, PrototypeTerm
from speechbrain_protos.config.hparams import load_hparams

PLACES = {"data_folder": "d", "output_folder": "o"}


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
    by_name = load_hparams(ROOT / "recipes/AudioFolder/hparams/whisper.yaml", PLACES).settings
    assert load_hparams(path, PLACES).settings == by_name
    assert by_name.freeze and by_name.views == "auto"

    path.write_text("embedding_model: !new:speechbrain_protos.encoders.ASTEncoder {frames: 128}")
    settings = load_hparams(path, PLACES | {"centre_crop": True}).settings
    assert (settings.freeze, settings.embedding_dim, settings.encoder_lr) == (False, None, 1e-5)
    assert settings.encoder_options == {"frames": 128, "centre_crop": True}


def test_the_default_pull_follows_its_formula_and_a_scale_gives_the_papers():
    embeddings, labels = torch.randn(5, 16, generator=torch.manual_seed(0)), torch.arange(5) % 3
    prototypes = ClassPrototypes(3, 16)
    targets = prototypes.codes[labels]
    distance = (embeddings - targets).square().sum(dim=1).mean()
    angle = (1 - cosine_similarity(embeddings, targets)).mean()
    assert PrototypeTerm(prototypes)(embeddings, labels) == pytest.approx(distance / 16 + 5 * angle)
    papers = PrototypeTerm(ClassPrototypes(3, 16, scale="sqrt_k"))
    assert papers(embeddings, labels) == pytest.approx(distance / 16)

    rectified = embeddings.relu()
    angle = (1 - cosine_similarity(rectified, targets.relu())).mean()
    assert PrototypeTerm(prototypes)(rectified, labels) == pytest.approx(5 * angle)


def test_named_dimensions_have_a_weight_of_their_own_unless_one_is_given():
    embeddings, codes = torch.ones(1, 10), torch.zeros(1, 2)
    for weight, expected in ((None, 2 + 8 * 0.005), ("1/k", 1.0)):
        term = PrototypeTerm(FactorPrototypes(2, 10), weight)
        assert term(embeddings, torch.tensor([0]), factors=codes) == pytest.approx(expected)
