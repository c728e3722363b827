import json

import numpy as np
import pytest
import torch
import transformers
from helpers import ROOT, buzz
from speechbrain.lobes.features import Fbank
from speechbrain.lobes.models import beats
from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN
from speechbrain.processing.features import InputNormalization
from torch.testing import assert_close
from torchaudio.compliance import kaldi

from speechbrain_protos import InputError
from speechbrain_protos.encoders import (
    ENCODERS,
    ASTEncoder,
    BEATsEncoder,
    ECAPAEncoder,
    Wav2Vec2Encoder,
    WhisperEncoder,
    encoder_class,
)
from speechbrain_protos.encoders.batching import padded
from speechbrain_protos.encoders.prosody import ProsodyEncoder

pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")
SMALL = ASTEncoder.tiny_arguments["config"]
SMALL_SPEECH = Wav2Vec2Encoder.tiny_arguments["config"]
LARGE_STYLE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}
RELATIVES = {
    "hubert": {"model_type": "hubert"},
    "wavlm": {"model_type": "wavlm", "feat_extract_norm": "layer"},
    "xls-r": LARGE_STYLE,
}


def clip(seconds, pitch=150):
    return torch.tensor(buzz(pitch, seconds), dtype=torch.float32)


def tiny(name):
    torch.manual_seed(0)
    if name == "prosody":
        return ProsodyEncoder()
    if name in RELATIVES:
        return Wav2Vec2Encoder(None, SMALL_SPEECH | RELATIVES[name])
    kind = encoder_class(name)
    return kind(**kind.tiny_arguments, **({"frames": 64} if name == "ast" else {}))


def randomised(model):
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model.eval()


@pytest.mark.parametrize("name", [*ENCODERS, *RELATIVES, "prosody"])
def test_encoder_contract(name):
    encoder = tiny(name)
    clips = [clip(0.003), clip(0.31, 220), clip(1.0), clip(0.31, 330)]
    wavs, lengths = padded(clips)

    encoder.train()(wavs, lengths).square().sum().backward()
    unreached = [n for n, p in encoder.named_parameters() if p.requires_grad and p.grad is None]
    assert unreached == [] or encoder.skips_layers  # DDP would wait for them

    together = encoder.eval()(wavs, lengths.float())
    assert together.shape == (4, encoder.dim)
    assert_close(together, torch.cat([encoder(wav[None]) for wav in clips]), atol=1e-4, rtol=1e-4)

    rebuilt = type(encoder)(**encoder.arguments())
    rebuilt.load_state_dict(encoder.state_dict())
    fingerprint = rebuilt.fingerprint()
    features, _ = rebuilt.freeze().train().features(wavs, lengths)
    assert_close(features[:, 0], together, atol=1e-4, rtol=1e-4)
    assert rebuilt.fingerprint() != fingerprint


@pytest.mark.parametrize("name", ["ast", "beats", "whisper", "wav2vec2"])
def test_the_end_of_a_long_clip_is_heard(name):
    encoder, start = tiny(name).eval(), clip(31)
    endings = torch.stack([torch.cat([start, clip(3, pitch)]) for pitch in (150, 700)])
    first, second = encoder(endings)
    assert (first - second).abs().max() > 1e-5


@pytest.mark.parametrize(
    ("name", "tolerance"), [("beats", 2e-2), ("prosody", 1e-4), ("wavlm", 1e-4), ("xls-r", 1e-4)]
)
def test_training_masks_the_padding(name, tolerance):
    encoder, (short, long) = randomised(tiny(name)), (clip(0.5), clip(1.5))
    frames, lengths = encoder.features(*padded([short, long]))
    masked = encoder.encode(frames, (lengths * frames.shape[1]).round().long())
    assert_close(masked[0], encoder(short[None])[0], atol=tolerance, rtol=tolerance / 20)


def test_the_filter_bank_is_kaldis():
    wav = clip(1.0)
    expected = kaldi.fbank(wav[None], num_mel_bins=128, window_type="hanning")
    found = ASTEncoder(None, mean=-3.0, std=2.0, config=SMALL).front_end(wav[None])[0]
    assert_close(found, (expected + 3) / 4, atol=1e-3, rtol=0)


@pytest.fixture
def ast_checkpoint(tmp_path):
    config = transformers.ASTConfig(**SMALL, max_length=256)
    model = randomised(transformers.ASTForAudioClassification(config))
    extractor = transformers.ASTFeatureExtractor(max_length=256, mean=-6.0, std=5.0)
    model.save_pretrained(tmp_path)
    extractor.save_pretrained(tmp_path)
    return tmp_path, model.audio_spectrogram_transformer, extractor


def test_ast_equals_transformers_at_the_checkpoints_length(ast_checkpoint):
    folder, model, extractor = ast_checkpoint
    wav = clip(1.7)
    expected = model(**extractor(wav.numpy(), 16_000, return_tensors="pt")).pooler_output
    assert_close(ASTEncoder(source=folder).eval()(wav[None]), expected, atol=1e-4, rtol=0)


def test_ast_carries_its_position_embeddings_over(ast_checkpoint):
    folder, model, _ = ast_checkpoint
    old = model.embeddings.position_embeddings[0]
    short, long = (
        ASTEncoder(folder, frames).model.embeddings.position_embeddings[0] for frames in (128, 512)
    )
    assert torch.equal(short[:2], old[:2])
    assert torch.equal(short[2:].view(12, 12, -1), old[2:].view(12, 25, -1)[:, :12])
    assert_close(long[2:].view(12, 50, -1).mean(dim=1), old[2:].view(12, 25, -1).mean(dim=1))


@pytest.mark.parametrize(("frames", "first", "patches"), [(128, 6, 12), (136, 6, 13)])
def test_ast_can_crop_from_the_centre(ast_checkpoint, frames, first, patches):
    folder, model, _ = ast_checkpoint
    old = model.embeddings.position_embeddings[0, 2:].view(12, 25, -1)
    new = ASTEncoder(folder, frames, centre_crop=True).model.embeddings.position_embeddings[0, 2:]
    assert torch.equal(new.view(12, patches, -1), old[:, first : first + patches])


def test_ast_from_a_distilled_deit_equals_transformers(tmp_path):
    config = transformers.DeiTConfig(**SMALL, image_size=12 * 16)
    deit = randomised(transformers.DeiTForImageClassificationWithTeacher(config))
    deit.save_pretrained(tmp_path)
    frames = torch.randn(1, 128, 128)
    # AST's 12 × 12 overlapping patches, laid side by side as a grey picture.
    patches = frames[0].T.unfold(0, 16, 10).unfold(1, 16, 10)
    picture = patches.transpose(1, 2).reshape(192, 192).expand(1, 3, -1, -1)
    expected = deit.deit(picture).last_hidden_state[:, :2].mean(dim=1)
    found = ASTEncoder(tmp_path, frames=128).eval().encode(frames, None)
    assert_close(found, expected, atol=1e-4, rtol=0)


def test_ast_stores_its_weights_under_the_released_names():
    stored = json.loads((ROOT / "tests/formats/model-1-ast.json").read_text())["tensors"]
    names = {name for name in stored if name.startswith("encoder.")}
    assert set(tiny("ast").state_dict(prefix="encoder.")) == names


def test_ast_starts_from_a_vit(tmp_path):
    vit = randomised(transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL)))
    vit.save_pretrained(tmp_path)
    ours, theirs = ASTEncoder(tmp_path, frames=128).model.embeddings, vit.vit.embeddings
    grey = torch.rand(1, 1, 16, 16)
    assert_close(
        ours.patch_embeddings.projection(grey),
        theirs.patch_embeddings.projection(grey.expand(1, 3, 16, 16)),
    )
    centre = theirs.position_embeddings[0, 1:].view(14, 14, -1)[1:13, 1:13]
    assert torch.equal(ours.position_embeddings[0, 2:].view(12, 12, -1), centre)


@pytest.mark.parametrize("finetuned", [False, True])
def test_beats_equals_speechbrains(tmp_path, finetuned, monkeypatch):
    cfg = {**BEATsEncoder.tiny_arguments["config"], "finetuned_model": finetuned}
    config = beats.BEATsConfig(cfg)
    with monkeypatch.context() as patch:
        patch.setattr(beats, "BEATsConfig", lambda _: config)
        state = randomised(beats.BEATs()).state_dict()
    # Microsoft's files use the old names of weight normalisation.
    for new, old in (("original0", "weight_g"), ("original1", "weight_v")):
        state[f"encoder.pos_conv.0.{old}"] = state.pop(
            f"encoder.pos_conv.0.parametrizations.weight.{new}"
        )
    torch.save({"cfg": cfg, "model": state}, tmp_path / "beats.pt")

    wav = clip(1.0)[None]
    expected = beats.BEATs(str(tmp_path / "beats.pt"))(wav, torch.ones(1))[0].mean(dim=1)
    assert_close(BEATsEncoder(tmp_path / "beats.pt").eval()(wav), expected, atol=1e-4, rtol=0)


def test_pretrained_ecapa_equals_speechbrains_pipeline(tmp_path):
    model = randomised(ECAPA_TDNN(60, **ECAPAEncoder.tiny_arguments["config"]))
    torch.save(model.state_dict(), tmp_path / "embedding_model.ckpt")
    wav, lengths = clip(1.0)[None], torch.ones(1)
    frames = InputNormalization(norm_type="sentence", std_norm=False)(
        Fbank(n_mels=60)(wav), lengths
    )
    assert_close(
        ECAPAEncoder(tmp_path).eval()(wav), model(frames, lengths)[:, 0], atol=1e-4, rtol=1e-4
    )


def test_whisper_equals_transformers_on_thirty_seconds():
    encoder, wav = tiny("whisper").eval(), clip(30)
    reference = transformers.models.whisper.modeling_whisper.WhisperEncoder(encoder.model.config)
    reference.load_state_dict(encoder.model.state_dict(), strict=False)
    inputs = transformers.WhisperFeatureExtractor()(
        wav.numpy(), sampling_rate=16_000, return_tensors="pt"
    )
    first = reference.eval()(inputs.input_features, output_hidden_states=True).hidden_states[1]
    expected = torch.cat([first.mean(dim=1), first.std(dim=1, correction=0)], dim=1)
    assert_close(encoder(wav[None])[:, :64], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("style", [{}, LARGE_STYLE], ids=["base", "large"])
@pytest.mark.parametrize(
    ("kind", "normalise"), [("wav2vec2", True), ("hubert", True), ("wavlm", False)]
)
def test_wav2vec2_and_its_relatives_equal_transformers(tmp_path, kind, normalise, style):
    config = transformers.AutoConfig.for_model(kind, **SMALL_SPEECH, **style)
    model, wav = randomised(transformers.AutoModel.from_config(config)), clip(1.0)
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalise)
    model.save_pretrained(tmp_path)
    extractor.save_pretrained(tmp_path)
    if style:  # we take the last layer's own output
        model.encoder.layer_norm = torch.nn.Identity()
    inputs = extractor(wav.numpy(), sampling_rate=16_000, return_tensors="pt")
    expected = model(inputs.input_values).last_hidden_state.mean(dim=1)

    encoder = Wav2Vec2Encoder(tmp_path)
    assert not any(p.requires_grad for p in encoder.model.feature_extractor.parameters())
    rebuilt = Wav2Vec2Encoder(**json.loads(json.dumps(encoder.arguments())))
    rebuilt.load_state_dict(encoder.state_dict())
    for ours in (encoder, rebuilt):
        assert_close(ours.eval()(wav[None])[:, -32:], expected, atol=1e-4, rtol=0)


def test_loading_shows_no_bar_and_leaves_the_users_bars_on(ast_checkpoint, capfd):
    capfd.readouterr()
    before = transformers.utils.logging.is_progress_bar_enabled()
    ASTEncoder(ast_checkpoint[0])
    assert "Loading" not in capfd.readouterr().err
    assert transformers.utils.logging.is_progress_bar_enabled() == before


@pytest.mark.parametrize("name", ENCODERS)
def test_missing_weights_say_where_to_get_them(name, tmp_path):
    with pytest.raises(InputError, match=r"Cannot load weights.*such as"):
        encoder_class(name)(source=tmp_path)


def test_weights_that_do_not_fit_are_refused(ast_checkpoint):
    folder, model, _ = ast_checkpoint
    with pytest.raises(InputError, match="not whisper"):
        WhisperEncoder(folder)
    model.config.num_hidden_layers += 1
    model.config.save_pretrained(folder)
    with pytest.raises(InputError, match="lacks 16 weights"):
        ASTEncoder(folder)
    with pytest.raises(InputError, match="microsoft/unilm"):
        BEATsEncoder()


def test_prosody_readings_follow_their_own_change_only():
    def read(pitch, level):
        return ProsodyEncoder()(torch.tensor(buzz(pitch, level=level))[None])[0].detach().numpy()

    base = read(130, 0.1)
    np.testing.assert_allclose(read(130, 0.2) - base, [0, 0, np.log(4)], atol=1e-3)
    np.testing.assert_allclose((read(260, 0.1) - base)[[0, 2]], [1, 0], atol=0.12)
