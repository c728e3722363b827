"""The model folder that a swapped recipe leaves."""

import shutil

import numpy as np
import pytest
import speechbrain as sb
import torch
from helpers import ROOT, buzz, read_csv, run_cli, write_audio
from hyperpyyaml import load_hyperpyyaml, resolve_references
from speechbrain.dataio.dataset import DynamicItemDataset
from speechbrain.inference import EncoderClassifier
from swapping import interpreter_state  # noqa: F401

from speechbrain_protos import Classifier, PrototypeSwap
from speechbrain_protos.encoders.wav2vec2 import Wav2Vec2Encoder
from speechbrain_protos.files import write_csv, write_text

RECIPE = ROOT / "recipes/PlainSpeechBrain"
CALLS = ("features = self.modules", "embeddings = self.modules.embedding_model")


def swapped(manifest, folder, *edits):
    rows = [
        row | {"ID": n, "wav": manifest.parent / row["path"]}
        for n, row in enumerate(read_csv(manifest))
    ]
    for split, folds in {"train": "34", "valid": "2", "test": "1"}.items():
        write_csv(folder / f"{split}.csv", (row for row in rows if row["fold"] in folds))
    for name in ("train.py", "hparams/xvector.yaml"):
        text = (RECIPE / name).read_text()
        for old, new in edits:
            text = text.replace(old, new)
        (folder / name.rpartition("/")[2]).write_text(text)
    sizes = (
        "--n_classes",
        3,
        "--channels",
        8,
        "--number_of_epochs",
        2,
        "--batch_size",
        8,
        "--weight",
        0,
    )
    places = ("--data_folder", folder, "--output_folder", folder / "run", "--noprogressbar")
    return run_cli("swap", folder / "train.py", folder / "xvector.yaml", *places, *sizes).succeeds()


@pytest.mark.parametrize("norm", ["sentence", "global"])
def test_it_gives_the_recipes_answers_however_it_is_loaded(manifest, tmp_path, norm):
    said = swapped(manifest, tmp_path, ("sentence", norm)).err
    assert "It gives the recipe's answers on 12 test clips" in said and "can leave a model" in said
    model, path = tmp_path / "run/protos/model", manifest.parent / "class0/s0_0.wav"
    answer = Classifier(model).predict(path)
    scores = EncoderClassifier.from_hparams(source=str(model)).classify_file(str(path))[0]
    np.testing.assert_allclose(scores.exp()[0], list(answer.probabilities.values()), atol=1e-4)
    run_cli("evaluate", model, tmp_path / "test.csv", "--output_folder", tmp_path / "e").succeeds()
    trained = run_cli("evaluate", model, tmp_path / "train.csv", "--output_folder", tmp_path / "e")
    trained.fails("was trained on some of these clips")


def test_a_recipe_that_does_more_gets_none_and_keeps_its_results(manifest, tmp_path):
    said = swapped(manifest, tmp_path, ("(features, lengths)", "(-30 * features, lengths)")).err
    assert "no model folder is written: it would answer otherwise than the recipe" in said
    log = (tmp_path / "run/prototype_log.txt").read_text()
    assert log.index("but no model: it would answer otherwise") < log.index("swap: train")
    assert not (tmp_path / "run/protos/model").exists()
    assert (tmp_path / "run/protos/results.json").exists()


def test_a_model_that_cannot_be_saved_costs_no_results(manifest, tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr("speechbrain_protos.pipeline.publish.save_model", fail)
    said = swapped(manifest, tmp_path).err
    assert "no model folder is written: No space" in said and "the model is in" not in said
    assert (tmp_path / "run/protos/results.json").exists()


def test_a_module_beside_the_path_is_left_out(manifest, tmp_path):
    edits = [
        (
            "        return embeddings, self",
            "        self.hparams.aside(embeddings)\n        return embeddings, self",
        ),
        ("\nmodules:", "\naside: !new:torch.nn.Linear [!ref <emb_dim>, 2]\nmodules:"),
    ]
    assert "It gives the recipe's answers" in swapped(manifest, tmp_path, *edits).err


@pytest.mark.parametrize(
    "embeddings",
    [
        "self.modules.compute_features(wavs).mean(1, True)",
        "self.hparams.act(self.hparams.act(embeddings))",
    ],
)
def test_a_path_may_have_one_module_or_repeat_one(manifest, tmp_path, embeddings):
    edits = [
        ("return embeddings, self", f"embeddings = {embeddings}\n        return embeddings, self"),
        ("\nmodules:", "\nact: !new:torch.nn.Tanh\nmodules:"),
    ]
    if "wavs" in embeddings:
        edits += [("emb_dim: 64", "emb_dim: 24"), *((line, "# " + line) for line in CALLS)]
        edits += [("n_mels: !ref <n_mels>", "n_mels: 24\n    requires_grad: True")]
    assert "It gives the recipe's answers" in swapped(manifest, tmp_path, *edits).err


def test_a_multi_label_recipe_gives_a_multi_label_model(manifest, tmp_path):
    multi_hot = "1 - torch.eye(3)[label_encoder.encode_label(label)]"
    edits = [
        ("label_encoder.encode_label_torch(label)", multi_hot),
        ("logits, labels)\n        return", "logits, labels.argmax(1, True))\n        return"),
        ("self.modules.compute_cost(embeddings, logits,", "sb.nnet.losses.bce_loss(logits[:, 0],"),
    ]
    assert "It gives the recipe's answers" in swapped(manifest, tmp_path, *edits).err
    model, rows = tmp_path / "run/protos/model", read_csv(tmp_path / "run/protos/predictions.csv")
    answer = Classifier(model).predict(rows[0]["path"])
    expected = [float(rows[0][f"probability_{name}"]) for name in answer.probabilities]
    scores = EncoderClassifier.from_hparams(source=str(model)).classify_file(rows[0]["path"])[0]
    np.testing.assert_allclose(list(answer.probabilities.values()), expected, atol=0.05)
    np.testing.assert_allclose(scores.exp()[0], list(answer.probabilities.values()), atol=1e-4)


WAV2VEC2 = """wav2vec2: !new:speechbrain.integrations.huggingface.wav2vec2.Wav2Vec2
    source: {source}
    output_norm: True
    save_path: !ref <save_folder>/wav2vec2
avg_pool: !new:speechbrain.nnet.pooling.StatisticsPooling
    return_std: False
modules:
    wav2vec2: !ref <wav2vec2>
"""


def test_a_wav2vec2_recipe_leaves_a_model_that_works_without_its_source(manifest, tmp_path):
    from transformers import Wav2Vec2Config, Wav2Vec2FeatureExtractor, Wav2Vec2Model

    source, sizes = tmp_path / "source", Wav2Vec2Encoder.tiny_arguments["config"]
    Wav2Vec2Model(Wav2Vec2Config(**sizes)).save_pretrained(source)
    Wav2Vec2FeatureExtractor().save_pretrained(source)
    edits = [
        ("modules:\n", WAV2VEC2.format(source=source)),
        ("emb_dim: 64", "emb_dim: 32"),
        ("batch_size: !ref <batch_size>", "batch_size: 1"),  # so that no clip is padded
        (
            "self.modules.mean_var_norm(self.modules.compute_features(wavs),",
            "self.modules.wav2vec2(wavs,",
        ),
        ("self.modules.embedding_model(", "self.hparams.avg_pool("),
    ]
    assert "It gives the recipe's answers" in swapped(manifest, tmp_path, *edits).err
    model = shutil.move(tmp_path / "run/protos/model", tmp_path / "moved")
    rows = read_csv(tmp_path / "run/protos/predictions.csv")
    shutil.rmtree(source), shutil.rmtree(tmp_path / "run")
    assert str(tmp_path) not in (model / "model.json").read_text()
    answers = Classifier(model).predict_files([row["path"] for row in rows])
    expected = [float(row["probability"]) for row in rows]
    assert [answer.probability for answer in answers] == pytest.approx(expected, abs=1e-3)


ONE_MODEL = """
model: !new:torch.nn.Sequential
    - !new:speechbrain.integrations.huggingface.whisper.Whisper
      source: {source}
      encoder_only: True
      freeze_encoder: True
      save_path: !ref <output_folder>
    - !new:speechbrain.nnet.pooling.StatisticsPooling
    - !new:torch.nn.Flatten
    - !new:torch.nn.Linear [16, 8]
    - !new:torch.nn.Linear [8, 1]
"""


class OneModel(sb.Brain):
    """As SpeechBrain's SEP-28k recipe is: one score, two columns of 0 and 1, and other names."""

    def compute_forward(self, batch, stage):
        return {"score": self.modules.model(batch.waveform.data)}

    def compute_objectives(self, predictions, batch, stage):
        return sb.nnet.losses.bce_loss(predictions["score"][:, 0], batch.label.data[:, 0].float())


def test_one_sequential_with_whisper_leaves_a_model_that_works_alone(tmp_path):
    from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperModel

    source, run = tmp_path / "source", tmp_path / "run"
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    sizes = {
        f"{side}_{name}": size for name, size in sizes.items() for side in ("encoder", "decoder")
    }
    WhisperModel(WhisperConfig(d_model=8, **sizes)).save_pretrained(source)
    WhisperFeatureExtractor().save_pretrained(source)
    text = f"output_folder: {run}" + ONE_MODEL.format(source=source)
    write_text(run / "hyperparams.yaml", resolve_references(text).getvalue())
    hparams = load_hyperpyyaml(text)
    wavs = [buzz(200 + 300 * (n % 2), level=0.3 / 10 ** (n // 2)) for n in range(6)]
    paths = [write_audio(tmp_path / f"{n}.wav", wav, subtype="FLOAT") for n, wav in enumerate(wavs)]
    rows = {
        str(n): {
            "waveform": torch.tensor(wav).float(),
            "label": torch.tensor([n % 2]),
            "unsure": torch.tensor([n // 5]),
        }
        for n, wav in enumerate(wavs)
    }
    clips = DynamicItemDataset(rows, output_keys=["id", "waveform", "label", "unsure"])
    swap = PrototypeSwap()
    brain = OneModel({"model": hparams["model"]}, torch.optim.Adam, hparams, {"device": "cpu"})
    swap.remove()
    brain.fit([1], clips, None, False, {"batch_size": 6})
    brain.evaluate(clips, progressbar=False)
    expected = [float(row["probability"]) for row in read_csv(run / "protos/predictions.csv")]

    model = shutil.move(run / "protos/model", tmp_path / "moved")
    shutil.rmtree(source), shutil.rmtree(run)
    assert str(tmp_path) not in (model / "model.json").read_text()
    answers = Classifier(model, trust=True).predict_files(paths)
    assert [max(a.probabilities.values()) for a in answers] == pytest.approx(expected, abs=1e-4)
