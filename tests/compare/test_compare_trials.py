"""A comparison that is judged on verification trials."""

import itertools
import weakref

import numpy as np
import pytest
from helpers import TINY, buzz, read_csv, run_cli, write_audio

from speechbrain_protos import Classifier
from speechbrain_protos.model.network import Network


def test_the_verdict_is_on_the_trials_even_if_they_are_given_later(manifest, tmp_path, monkeypatch):
    networks, alive, build = weakref.WeakSet(), [], Network.__init__

    def build_and_count(network, *arguments):
        build(network, *arguments)
        networks.add(network)
        alive.append(len(networks))

    monkeypatch.setattr(Network, "__init__", build_and_count)
    draw, voices = np.random.default_rng(0), {}
    for number, pitch in enumerate([120, 135, 150, 230, 260, 300] * 3):
        write_audio(tmp_path / f"{number}.wav", buzz(pitch * draw.uniform(0.9, 1.1), seed=number))
        voices[f"{number}.wav"] = pitch
    pairs = itertools.combinations(voices, 2)
    lines = (f"{int(voices[a] == voices[b])} {a} {b}\n" for a, b in pairs)
    (trials := tmp_path / "trials.txt").write_text("".join(lines))
    folder, few = tmp_path / "comparison", ("--seeds", 1, "--folds", 1)
    compare = ("compare", manifest, "--output_folder", folder, *TINY, *few)
    run_cli(*compare).succeeds()

    out = run_cli(*compare, "--trials", trials).succeeds().out
    assert "difference in trials' EER" in out
    assert "153 trials, with 18 files" in out and "gives 6 speakers" in out
    assert len(alive) >= 6 and max(alive) <= 2  # a run's own, and its saved model
    rows = read_csv(folder / "comparison.csv")
    models = (folder / f"runs/{row['objective']}_fold1_seed0/model" for row in rows)
    first, second = (Classifier(model).evaluate_trials(trials)["eer"] for model in models)
    assert [float(row["trials_eer"]) for row in rows] == pytest.approx([first, second], abs=1e-5)
    assert float(rows[1]["difference"]) == pytest.approx(second - first, abs=1e-5)
    assert first != second and "trained on some" not in out

    clips = read_csv(manifest)
    lines = (
        f"{int(a['label'] == b['label'])} {a['path']} {b['path']}\n"
        for a, b in itertools.pairwise(clips)
    )
    trials.write_text("".join(lines))
    seen = Classifier(folder / "runs/ce_fold1_seed0/model").evaluate_trials(trials, manifest.parent)
    assert seen["trained_on"]
