"""`named` models, and what every explanation holds: edits and moments."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
from helpers import TINY, buzz, read_csv, results, run_cli, weights, write_audio
from sklearn.linear_model import LogisticRegression
from speechbrain.inference import EncoderClassifier

from speechbrain_protos import Classifier
from speechbrain_protos.explain.counterfactuals import edited
from speechbrain_protos.factors.measures import measure
from speechbrain_protos.factors.space import Space
from speechbrain_protos.model import heads
from speechbrain_protos.tasks.one_label import OneLabel

NAMED = ("--objective", "named", "--mixup", 0.5, "--lr", 0.003)
GLASS = ("--objective", "named", "--free_dim", 0, "--factors", "pitch_median,loudness,peak_rate")


def named_logits(explanation):
    matrix = explanation["relevance"]
    named = [not row.startswith("free") for row in matrix["rows"]]
    return np.array(matrix["values"])[named].sum(axis=0)


def test_the_named_dimensions_are_the_measured_values(trained):
    run, wav = trained(*GLASS), buzz(150)
    stored = json.loads((run / "model/model.json").read_text())["factors"][0]
    score = (np.log(150) - stored["mean"]) / stored["std"]
    embedding = Classifier(run / "model").predict(wav).embedding
    assert embedding[:2] == pytest.approx([score, abs(score) - stored["extremeness"]], abs=0.01)
    assert len(embedding) == 6


def test_a_glass_box_needs_no_encoder_and_names_the_true_reason(manifest, tmp_path):
    arguments = ("--output_folder", tmp_path, *GLASS, "--encoder_source", tmp_path / "nowhere")
    said = run_cli("train", manifest, *arguments, "--noprogressbar").succeeds().err
    assert "they have no effect: encoder_source." in said
    assert not any(name.startswith("encoder.") for name in weights(tmp_path))
    assert results(tmp_path)["explanation"] == pytest.approx(
        {"named_only": 1, "agreement": 1, "named_share": 1}
    )
    explanation = Classifier(tmp_path / "model").explain(buzz(200))
    assert explanation["sentence"].startswith("It sounds like middle. In favour: typical pitch")
    low, high = explanation["factors"]["pitch_median"]["usual"]["middle"]
    assert 186 < low < 200 < high < 214
    answers = {edit["name"]: edit["label"] for edit in explanation["edits"]}
    assert answers["louder"] == answers["faster"] == "middle"
    higher = Classifier(tmp_path / "model").explain(buzz(250))["sentence"]
    assert "Made higher, it sounds like high." in higher


@pytest.mark.parametrize("arguments", [NAMED, GLASS], ids=["named", "glass"])
def test_a_stored_model_answers_as_its_run_did(trained, arguments):
    run = trained(*arguments)
    classifier, rows = Classifier(run / "model"), read_csv(run / "predictions.csv")
    explanations = [classifier.explain(row["path"]) for row in rows[::4]]
    for row, explanation in zip(rows[::4], explanations, strict=True):
        assert explanation["probability"] == pytest.approx(float(row["probability"]), abs=1e-4)
        logits = torch.tensor(explanation["relevance"]["values"]).sum(dim=0)
        assert logits.softmax(0).max().item() == pytest.approx(explanation["probability"], abs=1e-5)
        assert explanation["named_label"] == classifier.labels[named_logits(explanation).argmax()]
    wav = torch.tensor(soundfile.read(rows[0]["path"], dtype="float32")[0])
    loaded = EncoderClassifier.from_hparams(source=str(run / "model"))
    assert loaded.classify_batch(wav[None])[3] == [rows[0]["predicted"]]
    run_cli("export", run / "model", "--onnx", run / "a.onnx").fails("Praat", "joint")


def test_the_named_part_is_scored_alone(trained, manifest):
    run = trained("--objective", "factors", "--mixup", 0.5)
    classifier, rows = Classifier(run / "model"), read_csv(run / "predictions.csv")
    embeddings = classifier.embed([row["path"] for row in rows])
    logits = embeddings[:, :9] @ weights(run)["head.weight"][:, :9].numpy().T
    guesses = np.array(classifier.labels)[logits.argmax(axis=1)]
    figures = results(run)["explanation"]
    assert figures["named_only"] == np.mean(guesses == [row["label"] for row in rows])
    assert figures["agreement"] == np.mean(guesses == [row["predicted"] for row in rows])
    assert classifier.evaluate(manifest, test_fold=1)["explanation"] == pytest.approx(figures, 1e-3)


def test_an_explanation_says_when_the_reason_has_no_name(trained):
    classifier = Classifier(trained(*NAMED) / "model")
    assert classifier.explain(buzz(110))["agrees"]
    classifier._model.network.head.named *= -1e-3
    explanation = classifier.explain(buzz(110))
    assert not explanation["agrees"] and "outside what we can name" in explanation["sentence"]


def test_the_sentence_gives_no_reason_that_the_classes_ranges_contradict(trained):
    classifier = Classifier(trained(*NAMED) / "model")
    head = classifier._model.network.head
    head.named.zero_()[classifier.labels.index("low"), 0] = -0.1 * head.temperature  # the pitch
    sentence = classifier.explain(buzz(110))["sentence"]
    assert (
        "In favour: typical pitch low" in sentence and "more of its support has no name" in sentence
    )
    head.named *= -1  # now a low pitch counts against "low"
    explanation = classifier.explain(buzz(110))
    pitch = explanation["factors"]["pitch_median"]
    assert explanation["label"] == "low" and pitch["support"] < -0.02 and pitch["offsets"]
    assert "typical pitch" not in explanation["sentence"]
    head.temperature *= 10_000
    assert "The model is unsure, at 33%." in classifier.explain(buzz(110))["sentence"]


@pytest.mark.parametrize("option", ["--html", "--json", "--onnx"])
def test_no_output_is_written_over_a_recording(trained, tmp_path, option):
    first, second = (write_audio(tmp_path / name) for name in ("1.wav", "2.wav"))
    command = (
        ("export", trained() / "model")
        if option == "--onnx"
        else ("explain", trained() / "model", second)
    )
    run_cli(*command, option, first).fails("is a recording")
    assert first.read_bytes() == second.read_bytes()


def test_a_missing_factor_adds_nothing(trained):
    noise = np.random.default_rng(0).normal(0, 0.1, 8_000)
    explanation = Classifier(trained(*GLASS) / "model").explain(noise)
    pitch = explanation["factors"]["pitch_median"]
    assert pitch["value"] is pitch["read"] is None and pitch["support"] == 0
    assert not np.any(explanation["relevance"]["values"][:2])


def test_the_named_part_is_a_logistic_regression(monkeypatch):
    monkeypatch.setattr(heads, "_SPARSITY", 0)
    draw = torch.Generator().manual_seed(0)
    labels = torch.tensor([0] * 40 + [1] * 20 + [2] * 10)
    codes = torch.randn(70, 4, generator=draw) + torch.eye(4)[labels]
    (head := heads.NamedHead(4, 3, Space(factor_dim=4))).solve(OneLabel("abc"), codes, labels, 0)
    theirs = LogisticRegression(
        C=1 / (2 * heads._SHRINKAGE), fit_intercept=False, class_weight="balanced", tol=1e-8
    )
    np.testing.assert_allclose(head.named, theirs.fit(codes, labels).coef_, atol=2e-3)


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (("named", "--factors", "speech,size"), "'size' is not a built-in measure"),
        (("named", "--factors", "speach"), "Did you mean 'speech'"),
        (("joint", "--free_dim", 0), "leave none for the classes"),
    ],
)
def test_refusals(manifest, tmp_path, arguments, phrase):
    arguments = ("--output_folder", tmp_path, *TINY, "--objective", *arguments)
    run_cli("train", manifest, *arguments).fails(phrase)


def test_each_edit_changes_its_own_quality():
    wav = buzz(200, 1.0).astype(np.float32)

    def qualities(samples):
        names = ("pitch_median", "brightness")
        values = [measure(name, samples, 16_000) for name in names]
        return np.array([*values, samples.std(), len(samples)])

    ratios = {name: qualities(samples) / qualities(wav) for name, samples in edited(wav).items()}
    for name, expected in {
        "higher": [1.25, 1.25, 1, 1],
        "lower": [0.8, 0.8, 1, 1],
        "louder": [1, 1, 10**0.5, 1],
        "softer": [1, 1, 10**-0.5, 1],
        "faster": [1, 1, 1, 0.8],
        "slower": [1, 1, 1, 1.25],
    }.items():
        assert ratios[name] == pytest.approx(expected, rel=0.03), name
    assert ratios["brighter"][1] > 1.2 and ratios["darker"][1] < 0.85
    assert ratios["brighter"][[0, 2, 3]] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("samples", [1, 300, 4_000])
def test_any_clip_can_be_edited(samples):
    for wav in np.float32([np.zeros(samples), np.random.default_rng(0).random(samples)]):
        assert all(len(edit) and np.isfinite(edit).all() for edit in edited(wav).values())


def test_the_kept_edits_give_the_answers_that_were_reported(trained, tmp_path):
    model = trained() / "model"
    write_audio(tmp_path / "in/a/1.wav", buzz(150, level=0.4))
    shutil.copytree(tmp_path / "in/a", tmp_path / "in/b")
    options = ("--json", tmp_path / "a.json", "--edits", tmp_path / "edits")
    run_cli("explain", model, tmp_path / "in", *options).succeeds()
    first, second = (row["edits"] for row in json.loads((tmp_path / "a.json").read_text()))
    assert len({edit["path"] for edit in first + second}) == 16
    answers = Classifier(model).predict_files([edit["path"] for edit in first])
    for edit, answer in zip(first, answers, strict=True):
        assert edit["label"] == answer.label
        assert edit["probability"] == pytest.approx(answer.probability, abs=1e-4)


def test_moments_are_in_the_recordings_time(trained):
    classifier = Classifier(trained(*GLASS) / "model")
    wav = np.concatenate([np.zeros(32_000), buzz(110, 0.4), buzz(360, 0.3), np.zeros(32_000)])
    explanation = classifier.explain(wav)
    moments = explanation["moments"]
    assert 1.5 < moments[0]["start"] == explanation["start"]
    assert moments[-1]["end"] == pytest.approx(explanation["end"], abs=1e-3)
    best = max(moments, key=lambda moment: moment["support"])
    assert explanation["label"] == "low" and 1.95 < best["start"] < best["end"] < 2.45
