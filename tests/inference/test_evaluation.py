"""Scoring a trained model, its embeddings, and honest scores on small data."""

import shutil

import numpy as np
import pytest
import torch
from helpers import TINY, buzz, read_csv, results, run_cli, write_audio
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from speechbrain.inference import EncoderClassifier, SpeakerRecognition
from speechbrain.utils.metric_stats import EER, minDCF

from speechbrain_protos import Classifier, InputError
from speechbrain_protos.audio import load_audio
from speechbrain_protos.corpora.trials import Trial, read_trials
from speechbrain_protos.files import write_csv
from speechbrain_protos.scoring.metrics import pair_eer, verification_scores
from speechbrain_protos.tasks.intervals import interval
from speechbrain_protos.tasks.one_label import OneLabel


def test_evaluate_gives_the_runs_own_scores(trained, manifest, tmp_path):
    run = trained()
    run_cli(
        "evaluate", run / "model", manifest, "--test_fold", 1, "--output_folder", tmp_path
    ).succeeds()
    scores = results(tmp_path)["test"]
    assert scores == pytest.approx({name: results(run)["test"][name] for name in scores}, abs=1e-4)
    assert [r["predicted"] for r in read_csv(tmp_path / "predictions.csv")] == [
        r["predicted"] for r in read_csv(run / "predictions.csv")
    ]
    assert "Where does it break" in (tmp_path / "report.html").read_text()
    run_cli("evaluate", run / "model", manifest, "--output_folder", run).fails("holds a run")


def test_labels_that_the_model_lacks_are_scored_as_unknown(trained, tmp_path):
    for take in range(3):
        write_audio(tmp_path / f"data/Low/{take}.wav", buzz(110, seed=take))
        write_audio(
            tmp_path / f"data/hiss/{take}.wav", np.random.default_rng(take).normal(0, 0.1, 8_000)
        )
    out = ("--output_folder", tmp_path / "out", "--false_rejection_rate", 0.15)
    assert (
        "'hiss'" in run_cli("evaluate", trained() / "model", tmp_path / "data", *out).succeeds().err
    )
    scores = Classifier(trained() / "model", false_rejection_rate=0.15).evaluate(tmp_path / "data")
    assert (scores["test"]["count"], scores["test"]["accuracy"]) == (3, 1)
    assert scores["unknown"] == results(tmp_path / "out")["unknown"]
    assert (scores["unknown"]["labels"], scores["unknown"]["rejected"]) == (["hiss"], 1)
    rows = [row for row in read_csv(tmp_path / "out/predictions.csv") if row["label"] == "hiss"]
    assert {(row["predicted"], row["correct"]) for row in rows} == {("unknown", "1")}


def test_evaluate_rejects_the_clips_that_predict_does(trained, manifest, tmp_path):
    model, rate = trained() / "model", ("--false_rejection_rate", 0.4)
    run_cli("evaluate", model, manifest, "--output_folder", tmp_path, *rate).succeeds()
    scored = {row["path"]: row["predicted"] for row in read_csv(tmp_path / "predictions.csv")}
    said = run_cli("predict", model, manifest.parent, *rate).rows
    assert scored.items() <= {row["path"]: row["label"] for row in said}.items()
    assert 0 < [*scored.values()].count("unknown") < len(scored)


def test_embed_takes_a_manifest_or_a_folder_with_its_labels(trained, manifest, tmp_path):
    model, clip = trained() / "model", manifest.parent / "class2/s0_0.wav"
    (tmp_path / "parts.csv").write_text(
        f"Label;Path;Start;End\na;{clip};0;0,11\nb;{clip};0,1;0,4\n"
    )
    run_cli("embed", model, tmp_path / "parts.csv", manifest.parent, "--output", tmp_path / "e.npz")
    stored = np.load(tmp_path / "e.npz")
    assert [*stored["labels"][:3], *stored["ends"][:2]] == ["a", "b", "class0", 0.11, 0.4]
    second = Classifier(model).predict(load_audio(clip, 0.1, 0.4)).embedding
    np.testing.assert_allclose(stored["embeddings"][1], second, atol=1e-4)


def test_embed_needs_no_labels_and_gives_no_advice_on_training(trained, manifest, tmp_path):
    (tmp_path / "new.csv").write_text(f"path,user\n{manifest.parent / 'class2/s0_0.wav'},ann\n")
    command = ("embed", trained() / "model", tmp_path / "new.csv", "--output", tmp_path / "e.npz")
    assert "warning" not in run_cli(*command).succeeds().err.lower()
    assert np.load(tmp_path / "e.npz")["labels"].tolist() == [""]


def test_awkward_columns(manifest, tmp_path):
    """One has a comma, one is named as one of ours, and one has a value for each clip."""
    rows = [
        row
        | {
            "path": manifest.parent / row["path"],
            "Site, room": "ab"[n % 2],
            "probability": "cd"[n % 3 > 0],
            "note": f"n{n}",
        }
        for n, row in enumerate(read_csv(manifest))
    ]
    write_csv(tmp_path / "clips.csv", rows)
    flags = (
        "--output_folder",
        tmp_path / "run",
        "--objective",
        "ridge",
        "--nuisance",
        "Site, room",
    )
    run_cli("train", tmp_path / "clips.csv", *TINY, *flags).succeeds()
    scores, first = results(tmp_path / "run"), read_csv(tmp_path / "run/predictions.csv")[0]
    assert scores["nuisance"] == ["site,_room"] and "note" not in scores["columns"]
    assert first["manifest_probability"] in "cd" and 0 < float(first["probability"]) <= 1


def test_the_pair_eer_is_speechbrains_eer_over_all_pairs():
    draw = np.random.default_rng(0)
    labels = draw.integers(4, size=60)
    points = np.eye(6)[labels] + draw.normal(0, 0.6, (60, 6))
    unit, pairs = points / np.linalg.norm(points, axis=1, keepdims=True), np.triu_indices(60, 1)
    cosines, same = torch.tensor((unit @ unit.T)[pairs]), (labels[:, None] == labels)[pairs]
    expected = EER(cosines[same], cosines[~same])[0]
    assert pair_eer(torch.tensor(points), torch.tensor(labels)) == pytest.approx(expected, abs=2e-3)


def test_eer_and_min_dcf_are_speechbrains():
    torch.manual_seed(0)
    same, other = torch.randn(300) + 2, torch.randn(900)
    ours = verification_scores(np.arange(1_200) < 300, torch.cat([same, other]).numpy())
    assert ours["eer"] == pytest.approx(EER(same, other)[0], abs=1e-6)
    assert ours["min_dcf"] == pytest.approx(minDCF(same, other)[0], abs=1e-6)


def test_trials_are_scored_by_the_cosine_of_what_embed_writes(trained, manifest, tmp_path):
    model, rows = trained() / "model", read_csv(manifest)[::4]
    pairs = [(a, b) for a in rows for b in rows if a["path"] < b["path"]]
    lines = [f"{int(a['label'] == b['label'])} {a['path']} {b['path']}\n" for a, b in pairs]
    (tmp_path / "trials.txt").write_text("".join(lines))
    trials = ("--trials", tmp_path / "trials.txt", "--output_folder", tmp_path)
    run_cli("evaluate", model, *trials).fails("12 files of the trials are missing", "--data_root")
    run_cli("evaluate", model, *trials, "--data_root", manifest.parent).succeeds()
    assert (results(tmp_path)["trials"]["files"], results(tmp_path)["trials"]["eer"]) == (12, 0)

    files = [manifest.parent / row["path"] for row in pairs[0]]
    run_cli(
        "embed", model, files[0], tmp_path / "gone.wav", files[1], "--output", tmp_path / "e.npz"
    ).fails("gone.wav")
    stored = np.load(tmp_path / "e.npz")
    assert stored["paths"].tolist() == list(map(str, files))
    np.testing.assert_allclose(stored["embeddings"], Classifier(model).embed(files), atol=1e-4)
    cosine = torch.cosine_similarity(*torch.from_numpy(stored["embeddings"]), dim=0).item()
    assert float(read_csv(tmp_path / "predictions.csv")[0]["score"]) == pytest.approx(
        cosine, abs=1e-4
    )
    score, _ = SpeakerRecognition.from_hparams(source=str(model)).verify_files(*map(str, files))
    assert score.item() == pytest.approx(cosine, abs=1e-4)


def test_speechbrain_can_ask_for_normalised_embeddings(trained):
    loaded, wav = (
        EncoderClassifier.from_hparams(source=str(trained() / "model")),
        torch.rand(1, 8_000),
    )
    assert torch.equal(loaded.encode_batch(wav, normalize=True), loaded.encode_batch(wav))


@pytest.mark.parametrize(
    "text",
    [
        "1 a.wav b.wav\n0 a.wav c.wav\n",
        "\ufeffMy trials\r\n\r\nlabel,enrol,test\r\n1,a.wav,b.wav\r\n,,\r\n0,a.wav,c.wav",
        '"1"; "a.wav"; "b.wav"\n0;a.wav;c.wav\n',
        "1\ta.wav\tb.wav\t\n  0  a.wav   c.wav \n",
    ],
)
def test_a_trial_list_as_people_save_it(tmp_path, text):
    (tmp_path / "t").write_text(text, encoding="utf-8", newline="")
    assert read_trials(tmp_path / "t") == [
        Trial(True, "a.wav", "b.wav"),
        Trial(False, "a.wav", "c.wav"),
    ]


@given(st.text('01 ab",;\t\n', max_size=40))
def test_any_text_gives_trials_or_a_message(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "trials").write_text(text)
    try:
        assert all(trial.first and trial.second for trial in read_trials(path))
    except InputError as error:
        assert "A trial is" in str(error)


def test_the_interval_is_exact_for_independent_clips_and_covers_with_speakers():
    exact = stats.binomtest(45, 50).proportion_ci()
    ours = interval(np.arange(50) < 45, np.arange(50))
    assert (ours["ci_low"], ours["ci_high"]) == pytest.approx(exact, abs=1e-4)
    draw, speakers, covered = np.random.default_rng(0), np.arange(8).repeat(40), []
    for _ in range(300):
        correct = draw.random(320) < draw.beta(4, 1, 8)[speakers]
        ranges = [interval(correct, groups) for groups in (speakers, np.arange(320))]
        covered.append([each["ci_low"] <= 0.8 <= each["ci_high"] for each in ranges])
    by_speaker, by_clip = np.mean(covered, axis=0)
    assert by_speaker > 0.92 and by_clip < 0.7


def test_precision_and_recall_follow_from_the_confusion_matrix():
    guesses, labels = torch.randint(3, (2, 60), generator=torch.Generator().manual_seed(0))
    *rows, absent = OneLabel("abcd").by_class(labels.numpy(), np.c_[guesses, np.ones(60)]).values()
    counts = np.histogram2d(labels, guesses, 3)[0]
    assert [row["precision"] for row in rows] == (counts.diagonal() / counts.sum(axis=0)).tolist()
    assert [row["recall"] for row in rows] == (counts.diagonal() / counts.sum(axis=1)).tolist()
    assert absent == {"count": 0, "precision": None, "recall": None, "f1": None}


def test_a_wrong_label_is_listed_and_a_rare_class_is_learnt(manifest, tmp_path):
    data = shutil.copytree(manifest.parent, tmp_path / "data")
    write_audio(data / "class0/s1_0.wav", buzz(360))
    lines = [f"rare/{n}.wav,rare,r{n},{1 if n > 1 else 2},big\n" for n in range(6)]
    for n in range(6):
        write_audio(data / f"rare/{n}.wav", buzz(620 + 5 * n, seed=n))
    (data / manifest.name).write_text(manifest.read_text() + "".join(lines))
    err = (
        run_cli("train", data / manifest.name, "--output_folder", tmp_path / "run", *TINY)
        .succeeds()
        .err
    )
    assert "'rare'" in err and results(tmp_path / "run")["classes"]["rare"]["recall"] == 1
    assert "s1_0.wav" in (tmp_path / "run/report.html").read_text().partition("Labels to check")[2]


def test_three_clips_a_class_are_all_used(tmp_path):
    for pitch in (110, 360):
        for take in range(3):
            write_audio(tmp_path / f"data/{pitch}/{take}.wav", buzz(pitch + take, seed=take))
    err = (
        run_cli("train", tmp_path / "data", "--output_folder", tmp_path / "run", *TINY)
        .succeeds()
        .err
    )
    counts = results(tmp_path / "run")["data"]
    assert (counts["train"], counts["valid"], counts["test"]) == (4, 0, 2)
    assert "the score means little" in err
