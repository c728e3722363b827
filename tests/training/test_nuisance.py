"""A recorder that goes with the class."""

import numpy as np
import pytest
import torch
from helpers import TINY, assert_same_weights, buzz, read_csv, results, run_cli, write_audio
from swapping import checkpoint, interpreter_state, swap  # noqa: F401

from speechbrain_protos import Classifier, InputError, Nuisance
from speechbrain_protos.files import write_csv
from speechbrain_protos.model.folder import load_model
from speechbrain_protos.pipeline.teach import teach


@pytest.fixture(scope="module")
def confounded(tmp_path_factory):
    """The classes differ a little in pitch. One recorder hisses, and has 90% of the high clips."""
    folder, draw, rows = tmp_path_factory.mktemp("confounded"), np.random.default_rng(0), []
    for number in range(200):
        is_high, is_test = number % 2, number >= 160
        hisses = is_high != (is_test or number % 20 < 2)
        wav = buzz((180 + 12 * is_high) * draw.uniform(0.95, 1.05), 0.3, seed=number)
        path = write_audio(folder / f"{number}.wav", wav + hisses * draw.normal(0, 0.02, len(wav)))
        row = {
            "path": path,
            "label": ["low", "high"][is_high],
            "split": "test" if is_test else "train",
        }
        rows.append(
            row
            | {
                "Recorder": "" if number == 7 else ["new", "old"][hisses],
                "hiss": number + 500 * hisses,
            }
        )
    write_csv(folder / "clips.csv", rows)
    return folder / "clips.csv"


def train(manifest, folder, *options):
    return run_cli("train", manifest, "--output_folder", folder, *TINY, *options)


@pytest.mark.parametrize("options", [("--objective", "ridge"), ()], ids=["ridge", "network"])
def test_the_class_is_decided_without_the_recorder(confounded, tmp_path, options):
    train(confounded, tmp_path / "plain", *options).succeeds()
    train(confounded, tmp_path / "run", *options, "--nuisance", "Recorder").succeeds()
    plain, corrected = (results(tmp_path / name)["test"]["accuracy"] for name in ("plain", "run"))
    best = 5 / 6  # a third of each class has a pitch that the other class has too
    assert plain < 0.6 and corrected >= plain + (best - plain) / 3

    clips = read_csv(confounded)[-2:]
    answers = run_cli("predict", tmp_path / "run/model", *(clip["path"] for clip in clips)).rows
    assert [answer["recorder"] for answer in answers] == [clip["Recorder"] for clip in clips]
    explained = Classifier(tmp_path / "run/model").explain(clips[0]["path"])
    assert f"Its recorder sounds like {clips[0]['Recorder']}" in explained["sentence"]


def test_the_detector_and_taught_classes_ignore_it_too(confounded, tmp_path):
    """The taught classes go with the recorder as well, and their table does not say so."""
    draw, options = np.random.default_rng(1), ("--objective", "ridge", "--views", 1)

    def sound(pitch, hisses, seed):
        wav = buzz(pitch * draw.uniform(0.95, 1.05), 0.3, seed=seed)
        return wav + hisses * draw.normal(0, 0.02, len(wav))

    for number in range(30):
        write_audio(tmp_path / f"new/a/{number}.wav", sound(192, True, number))
        write_audio(tmp_path / f"new/b/{number}.wav", sound(180, False, number))
    gaps = {}  # how far the hiss alone moves a sound towards the class that was recorded with it
    for name, more in {"plain": (), "corrected": ("--nuisance", "recorder")}.items():
        train(confounded, tmp_path / name, *options, *more).succeeds()
        teach(tmp_path / name / "model", tmp_path / "new", tmp_path / f"{name}-taught")
        first, taught = (load_model(tmp_path / f) for f in (f"{name}/model", f"{name}-taught"))
        margins = []
        for hisses in (True, False):
            wavs = torch.tensor(np.array([sound(186, hisses, n) for n in range(20)])).float()
            presence = first.network.encoder_output(wavs)[2].mean(dim=0)
            logits = taught.network.encode_waveform(wavs).logits.mean(dim=0)
            margins.append([presence[0] - presence[1], logits[2] - logits[3]])
        gaps[name] = np.subtract(*margins)
    assert (gaps["plain"] > 0.5).all() and (abs(gaps["corrected"]) < gaps["plain"] / 2).all()


def test_teach_warns_of_a_confound_and_takes_the_nuisance(confounded, trained, tmp_path):
    rows = [row | {"label": f"new {row['label']}"} for row in read_csv(confounded)]
    write_csv(tmp_path / "new.csv", rows)
    model, scores = trained("--objective", "ridge") / "model", []
    for name, more in {"plain": (), "corrected": ("--nuisance", "recorder")}.items():
        said = run_cli(
            "teach", model, tmp_path / "new.csv", "--output_folder", tmp_path / name, *more
        )
        assert ("pass --nuisance recorder" in said.succeeds().err) == (not more)
        scores.append(
            Classifier(tmp_path / name).evaluate(tmp_path / "new.csv")["test"]["accuracy"]
        )
    assert scores[1] > scores[0] + 0.1


def test_a_trained_encoder_resumes_with_numbers_and_a_layout(confounded, tmp_path):
    options = ("--nuisance", "hiss,recorder", "--layout", "{low: {height: 1}, high: {height: 2}}")
    options += ("--encoder", "ecapa", "--mixup", 0.3)
    train(confounded, tmp_path / "a", *options, "--debug").succeeds()
    answer = Classifier(tmp_path / "a/model").predict(read_csv(confounded)[-2]["path"])
    assert answer.nuisances["hiss"] > 350 and answer.axes.keys() == {"height"}
    (tmp_path / "a/model").rename(tmp_path / "model")
    train(confounded, tmp_path / "a", *options, "--debug").succeeds()
    assert_same_weights(tmp_path / "a", tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--nuisance", "recoder"), "Did you mean 'recorder'"),
        (("--nuisance", "split"), "the same throughout"),
        (("--nuisance", "recorder", "--objective", "aam", "--freeze", False), "aam's are cosines"),
        (("--nuisance", "recorder", "--sentence_len", 0.2), "change the audio at each step"),
    ],
)
def test_mendable_errors(confounded, tmp_path, options, message):
    train(confounded, tmp_path, *options).fails(message)
    checked = run_cli("check", confounded, *options)
    assert checked.status and message in checked.out


def test_the_module_adds_the_log_ratio_of_the_counts():
    counts = {"1": [900, 100, 500], "2": [100, 900, 500]}
    pairs = [
        (c, site) for site, sizes in counts.items() for c, n in enumerate(sizes) for _ in range(n)
    ]
    labels, sites = zip(*pairs, strict=True)
    nuisance = Nuisance(3).fit(labels, {"site": sites})
    codes = nuisance.code({"site": [1, "2.0", None, 7]})
    ratios = nuisance(torch.zeros(4, 3), codes).exp()
    np.testing.assert_allclose(ratios[:2], np.array(list(counts.values())) / 500, atol=0.01)
    assert torch.equal(ratios[2], ratios[3]) and ratios[2, 0] == pytest.approx(
        float(ratios[2, 1]), abs=0.01
    )
    assert nuisance.clip_weights(torch.tensor([0, 0]), codes[:2]).tolist() == pytest.approx(
        [5 / 9, 5], rel=0.02
    )
    assert not nuisance.eval()(torch.zeros(4, 3), codes).any()
    with pytest.raises(InputError, match="the most is 256"):
        Nuisance(2).fit([0, 1] * 150, {"file": [f"f{n}" for n in range(300)]})


def test_a_swap_takes_it_from_the_manifest_and_resumes_with_it(tmp_path):
    options, steady = ("--nuisance", "size"), ("--dropout", 0)
    swap(tmp_path / "plain", *steady, "--epochs", 2).succeeds()
    swap(tmp_path / "whole", *steady, "--epochs", 2, options=options).succeeds()
    assert "nuisance term" in (tmp_path / "whole/prototype_log.txt").read_text()
    swap(tmp_path / "parts", *steady, "--epochs", 1, options=options).succeeds()
    swap(tmp_path / "parts", *steady, "--epochs", 2).fails("nuisance: was ['size']")
    swap(tmp_path / "parts", *steady, "--epochs", 2, options=options).succeeds()
    plain, whole, parts = (checkpoint(tmp_path / name)[1] for name in ("plain", "whole", "parts"))
    torch.testing.assert_close(parts, whole)
    assert not torch.equal(plain["head"]["weight"], whole["head"]["weight"])
