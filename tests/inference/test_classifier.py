import json
import os
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import soundfile
import torch
from helpers import buzz, read_csv, run_cli, weights, write_audio
from huggingface_hub import ModelCard
from speechbrain.inference import EncoderClassifier

from speechbrain_protos import Classifier, InputError
from speechbrain_protos.model import folder
from speechbrain_protos.runtime.spec import Rejection

FACTORS = ("--objective", "factors", "--mixup", 0.5)
ECAPA = ("--encoder", "ecapa", "--number_of_epochs", 3)


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained() / "model", tmp_path / "model")


def test_predict_goes_past_a_bad_file(model, tmp_path):
    write_audio(tmp_path / "in/a.wav", buzz(110))
    (tmp_path / "in/b.wav").write_text("no audio")
    write_audio(tmp_path / "in/c.FLAC", np.stack([buzz(360, rate=44_100)] * 2, axis=1), 44_100)
    write_audio(tmp_path / "in/d.wav", buzz(110, level=1e30), subtype="FLOAT")
    (tmp_path / "in/e.m4a").write_bytes(bytes(99))
    run = run_cli("predict", model, tmp_path / "in", tmp_path / "gone.wav")
    run.fails("d.wav: it holds NaN or infinite samples, or huge", "e.m4a: it cannot be decoded")
    run.fails("b.wav: it cannot be decoded", "gone.wav: the file is missing")
    assert run.out.startswith("path,label,probability\n")
    assert [row["label"] for row in run.rows] == ["low", "high"]


def test_speechbrain_loads_the_model_offline_in_a_new_process(trained, model, tmp_path):
    script = """
import csv, sys
from speechbrain.inference import EncoderClassifier
classifier = EncoderClassifier.from_hparams(source="model")
for row in csv.DictReader(open(sys.argv[1])):
    _, score, _, (label,) = classifier.classify_file(row["path"])
    print(label, score.exp().item())
"""
    command = [sys.executable, "-c", script, trained() / "predictions.csv"]
    environment = {**os.environ, "HF_HUB_OFFLINE": "1"}
    lines = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).splitlines()
    for line, row in zip(lines, read_csv(trained() / "predictions.csv"), strict=True):
        label, probability = line.split()
        assert label == row["predicted"]
        assert float(probability) == pytest.approx(float(row["probability"]), abs=1e-4)


def test_a_short_clip_is_the_same_alone_and_beside_a_long_one(trained):
    classifier = EncoderClassifier.from_hparams(source=str(trained(*ECAPA) / "model"))
    wavs = torch.tensor(np.stack([buzz(200, 1.5), buzz(110, 1.5)]), dtype=torch.float32)
    together = classifier.classify_batch(wavs, torch.tensor([0.2, 1.0]))[0][0]
    torch.testing.assert_close(together, classifier.classify_batch(wavs[:1, :4_800])[0][0])


def test_the_python_class(model, tmp_path):
    classifier, state = Classifier(model), torch.get_rng_state()
    from_file = Classifier(model).predict(write_audio(tmp_path / "a.wav", subtype="FLOAT"))
    assert torch.equal(state, torch.get_rng_state())
    from_samples = classifier.predict(buzz(200))
    assert (
        from_samples.label == classifier.predict(buzz(200, rate=48_000), 48_000).label == "middle"
    )
    assert from_samples.probabilities == from_file.probabilities
    assert classifier.predict(buzz(200)[None]).probabilities == from_file.probabilities
    assert list(from_file.probabilities) == classifier.labels
    nearest = np.linalg.norm(
        weights(model.parent)["prototypes"].numpy() - from_file.embedding, axis=1
    )
    floor = weights(model.parent)["novelty.floors"][1].item()
    assert from_file.distance == pytest.approx(max(nearest.min(), floor), rel=1e-5)
    with pytest.raises(InputError, match="mono"):
        classifier.predict(np.zeros((2, 8_000)))


def test_a_hub_name(model, monkeypatch):
    asked = []
    monkeypatch.setattr(folder, "snapshot_download", lambda name, **_: asked.append(name) or model)
    assert Classifier("someone/buzzes").predict(buzz(110)).label == "low"
    assert asked == ["someone/buzzes"]


def test_timeline(model, tmp_path):
    path = write_audio(tmp_path / "a.wav", np.concatenate([buzz(110, 1), buzz(360, 0.5)]))
    rows = run_cli("predict", model, "--timeline", path, "--window", 0.5).succeeds().rows
    assert [(row["label"], float(row["start"]), float(row["end"])) for row in rows] == [
        ("low", 0, 0.5),
        ("low", 0.5, 1),
        ("high", 1, 1.5),
    ]


def test_a_sliver_at_the_end_counts_as_a_sliver(model, tmp_path):
    classifier, samples = Classifier(model), np.concatenate([buzz(110, 31), buzz(360, 1)])
    whole, longer = (
        classifier.predict(write_audio(tmp_path / "a.wav", np.pad(samples, (0, extra))))
        for extra in (0, 16)
    )
    assert longer.embedding == pytest.approx(whole.embedding, abs=1e-3)


def test_short_windows_get_one_warning(model, tmp_path):
    clip = write_audio(tmp_path / "a.wav")
    assert run_cli("predict", model, clip, clip, "--window", 0.1).err.count("trained on") == 1
    assert "trained on" not in run_cli("predict", model, clip, "--timeline").err


def test_slips_are_named(trained, model, manifest, tmp_path):
    run_cli("predict", model, manifest).fails("looks like a manifest")
    with pytest.raises(InputError, match="list of paths"):
        next(Classifier(model).predict_files("a.wav"))
    unfinished = shutil.copytree(trained(), tmp_path / "run", ignore=lambda *_: ["model"])
    run_cli("predict", unfinished / "model", "a.wav").fails("not finished")


def test_a_long_recording_is_never_read_whole(model, tmp_path):
    classifier, peaks = Classifier(model), []
    for minutes in (2, 10):
        with soundfile.SoundFile(tmp_path / "long.wav", "w", 16_000, 1) as file:
            for _ in range(60 * minutes):
                file.write(buzz(200, 1))
        tracemalloc.start()  # it sees NumPy's arrays, which is what the audio is read into
        prediction = classifier.predict(tmp_path / "long.wav")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert (prediction.label, prediction.end) == ("middle", 60 * minutes)
    assert peaks[1] < 1.2 * peaks[0]


def test_unknown_sounds_are_rejected(model, tmp_path):
    silence = write_audio(tmp_path / "silence.wav", np.zeros(8_000))
    known = write_audio(tmp_path / "known.wav")
    rows = run_cli(
        "predict", model, silence, known, "--reject", "--false_rejection_rate", 0.15
    ).rows
    assert [row["label"] for row in rows] == ["unknown", "middle"]
    run_cli("predict", model, known, "--reject").fails("lowest false-rejection rate")


@pytest.mark.parametrize("arguments", [("--weight", 0), FACTORS])
def test_rejection_needs_no_nearby_prototypes(trained, arguments):
    classifier = Classifier(trained(*arguments) / "model", false_rejection_rate=0.15)
    assert classifier.predict(buzz(200)).label == "middle"
    assert classifier.predict(np.sin(np.arange(8_000)) / 3).label == "unknown"


def test_the_threshold_gives_the_rate_asked_for():
    torch.manual_seed(0)
    fits = [Rejection.fit(torch.rand(59), torch.ones(59)) for _ in range(500)]
    # The distances are uniform, so 1 - threshold is the true rate.
    assert np.mean([1 - fit.threshold(0.1) for fit in fits]) == pytest.approx(0.1, abs=0.005)


def test_an_explanation_by_factors(trained, tmp_path):
    run, clip = trained(*FACTORS), write_audio(tmp_path / "a.wav", buzz(370, level=0.3))
    text = run_cli("explain", run / "model", clip, "--json", tmp_path / "a.json").succeeds().out
    (explanation,) = json.loads((tmp_path / "a.json").read_text())
    assert explanation["sentence"] in text and "pitch_median: high" in text

    matrix = torch.tensor(explanation["relevance"]["values"])
    assert matrix.sum(0).softmax(0).tolist() == pytest.approx(
        list(explanation["probabilities"].values()), abs=1e-5
    )
    evidence = (matrix - matrix.mean(dim=1, keepdim=True)).abs()
    assert explanation["named_share"] == pytest.approx(
        (evidence[:9].sum() / evidence.sum()).item(), abs=1e-5
    )
    pitch = explanation["factors"]["pitch_median"]
    assert (pitch["read"], pitch["measured"], round(pitch["value"])) == ("high", "high", 370)
    kept, answer = torch.ones(len(matrix), requires_grad=True), matrix.sum(dim=0).argmax()
    (kept.double() @ matrix.double()).softmax(dim=0)[answer].logit().backward()
    assert pitch["support"] == pytest.approx(kept.grad[:3].sum().item(), abs=1e-4)
    logits = (
        matrix[3:].sum(dim=0) + weights(run)["head.weight"][:, 0] / weights(run)["head.temperature"]
    )
    assert list(pitch["what_if"]["low"]["probabilities"].values()) == pytest.approx(
        logits.softmax(0).tolist(), abs=1e-5
    )


def test_explain_warns_of_poor_readouts_and_unmeasured_factors(trained, tmp_path):
    model = shutil.copytree(trained(*FACTORS) / "model", tmp_path / "model")
    description = json.loads((model / "model.json").read_text())
    readouts = {"pitch_median": 0.9, "pitch_std": 0.55, "loudness": 0.75}
    description["validation_readout"] = {
        n: {"readout": r, "label_only": 0.5} for n, r in readouts.items()
    }
    (model / "model.json").write_text(json.dumps(description))
    (warning,) = Classifier(model).explain(buzz(200))["warnings"]
    assert "pitch_std" in warning and "55%" in warning
    of_silence = Classifier(model).explain(np.zeros(8_000))["warnings"]
    assert sum("can't be measured" in warning for warning in of_silence) == 3


def test_an_explanation_by_learnt_prototypes(trained):
    run = trained(
        "--objective", "gmlvq", "--prototypes_per_class", 2, "--relevance_rank", 2, "--lr", 0.001
    )
    explanation = Classifier(run / "model").explain(buzz(110))
    assert explanation["own"] == explanation["nearest"][0]
    assert explanation["own"]["label"] == "low" != explanation["rival"]["label"]


def test_the_model_card(model):
    card = ModelCard.load(model / "README.md")
    assert card.data.pipeline_tag == "audio-classification"
    assert card.data.eval_results[0].metric_value > 0.9
    assert "- middle" in card.text
    assert not any(b"/tmp" in path.read_bytes() for path in model.iterdir())


def edit(model, **changes):
    description = json.loads((model / "model.json").read_text())
    encoder = description["architecture"]["encoder"]
    for name, value in changes.items():
        (encoder if name in encoder else description)[name] = value
    (model / "model.json").write_text(json.dumps(description))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: edit(m, format=99), "newer"),
        (lambda m: edit(m, labels=["one"]), "wrong number of labels"),
        (lambda m: edit(m, architecture=None), "architecture is missing or wrong"),
        (
            lambda m: edit(m, arguments={"config": {"attn_implementation": "their/kernel"}}),
            "outside",
        ),
        (lambda m: edit(m, arguments={"source": "elsewhere"}), "does not fit"),
        (lambda m: (m / "model.json").write_text("{"), "damaged"),
        (lambda m: (m / "model.json").unlink(), "no model.json"),
        (lambda m: (m / "weights.ckpt").unlink(), "missing"),
        (lambda m: os.truncate(m / "weights.ckpt", 999), "checksum"),
    ],
)
def test_a_damaged_model_says_so(model, tmp_path, damage, message):
    damage(model)
    run_cli("predict", model, write_audio(tmp_path / "a.wav")).fails(message)


def test_no_code_in_a_model_folder_runs_without_trust(model, tmp_path):
    clip, mark = write_audio(tmp_path / "a.wav"), tmp_path / "ran"
    (model / "hyperparams.yaml").write_text(f"x: !apply:os.mkdir ['{mark}']")
    run_cli("predict", model, clip).succeeds()
    (model / "their_encoder.py").write_text(
        f"import os; os.mkdir({str(mark)!r})\n"
        "from speechbrain_protos.encoders import WhisperEncoder as Own"
    )
    edit(model, name="their_encoder:Own")
    for command in ("predict", "explain"):
        run_cli(command, model, clip).fails("--trust")
    assert not mark.exists()
    run_cli("predict", model, clip, "--trust").succeeds()
    assert mark.exists()
