import pytest
from filelock import FileLock
from helpers import read_csv, results, run_cli
from swapping import HPARAMS, SCRIPT, interpreter_state, launch_here  # noqa: F401

from speechbrain_protos.compare import recipe

BRIEF = ("--epochs", 2, "--noise", 0.5)


@pytest.fixture(autouse=True)
def launched(monkeypatch):
    """The arguments of each run that is started."""
    runs = []
    monkeypatch.setattr(recipe, "launch", lambda *call: runs.append(call[0]) or launch_here(*call))
    return runs


def compare(folder, *options, arguments=BRIEF, hparams=HPARAMS):
    ours = ("--output_folder", folder, "--objectives", "none,center", "--seeds", 2, *options)
    return run_cli("compare", *ours, "--", SCRIPT, hparams, *arguments)


def test_a_verdict_that_resumes_and_shards(tmp_path, launched):
    whole, shared = tmp_path / "whole", tmp_path / "shared"
    assert "24 clips (speakers or groups: 8)" in compare(whole, "--weight", 5).succeeds().out
    none, center = read_csv(whole / "comparison.csv")
    for row in (none, center):
        runs = [results(whole / f"runs/{row['objective']}_seed{n}/protos") for n in (0, 1)]
        mean = sum(run["test"]["accuracy"] for run in runs) / 2
        assert float(row["accuracy"]) == pytest.approx(mean, abs=1e-5)
        errors = [run["test_stage"]["errors"] for run in runs]  # the recipe's own metric
        assert float(row["recipe_errors"]) == pytest.approx(sum(errors) / 2, abs=1e-5)
        assert sum(errors) / 2 == pytest.approx(1 - mean)
    assert "The recipe&#39;s own scores" in (whole / "report.html").read_text()
    gap = float(center["accuracy"]) - float(none["accuracy"])
    assert gap and float(center["difference"]) == pytest.approx(gap, abs=1e-5) and center["p_value"]
    compare(whole, "--weight", 5).succeeds()
    assert len(launched) == 4
    compare(whole).fails("the swap's options: was")
    compare(whole, "--weight", 5, arguments=()).fails("the recipe's arguments: was")

    assert "2 runs of other shares" in compare(shared, "--weight", 5, "--shard", "1/2").out
    with FileLock(shared / "runs/none_seed0/.compare.lock"):  # its task is still at work
        assert "1 runs of other shares" in compare(shared, "--weight", 5, "--shard", "3/1").out
    compare(shared, "--weight", 5, "--shard", "0/2").succeeds()
    assert len(launched) == 8
    assert (shared / "table.md").read_text() == (whole / "table.md").read_text()


def test_clips_are_paired_whatever_order_they_were_tested_in(tmp_path):
    compare(tmp_path, "--objectives", "none").succeeds()
    for path in tmp_path.glob("runs/*/protos/predictions.csv"):
        rows = read_csv(path)
        by_id = [int(row["correct"]) for row in sorted(rows, key=lambda row: row["id"])]
        assert (
            recipe._read_predictions(path)[0]["accuracy"].tolist()
            == by_id
            != [int(row["correct"]) for row in rows]
        )


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("[!ref <seed>]", "[0]", "the seed does not change the recipe's run"),
        ("data_seed: 0", "data_seed: !ref <seed>", "do not share their test clips"),
    ],
)
def test_runs_that_cannot_be_compared_get_no_verdict(tmp_path, old, new, reason):
    (hparams := tmp_path / "edited.yaml").write_text(HPARAMS.read_text().replace(old, new))
    assert reason in compare(tmp_path, hparams=hparams).succeeds().out
    center = read_csv(tmp_path / "comparison.csv")[1]
    assert (center["verdict"], center["p_value"], center["difference"]) == ("no verdict", "", "")
    assert reason.split()[-1] in (tmp_path / "report.html").read_text()


def test_a_value_is_chosen_on_validation(tmp_path):
    options = ("--objectives", "none", "--seeds", 1, "--vary", "epochs=1,8")
    compare(tmp_path, *options, arguments=("--noise", 0.3)).succeeds()
    assert read_csv(tmp_path / "comparison.csv")[0]["chosen"] == "8"


def test_a_failed_run_gives_its_cause(tmp_path):
    failed = compare(tmp_path, "--seeds", 1, arguments=("--style", "frozen", "--epochs", 1))
    failed.fails("1 of 2 runs", "center_seed0: The objective center never changed a weight")


def test_a_request_that_cannot_work_is_refused(tmp_path, launched):
    compare(tmp_path, "--objectives", "none,gmlvq").fails("'gmlvq' needs a network")
    compare(tmp_path, "--lr", 1).fails("go after its script")
    compare(tmp_path, "--shard", "2/2").fails("--shard takes")
    compare(tmp_path, arguments=("--seed=3",)).fails("none of them after it")
    run_cli("compare", "--output_folder", tmp_path, SCRIPT).fails("after two dashes")
    assert not launched
    unseeded, elsewhere = tmp_path / "unseeded.yaml", tmp_path / "elsewhere.yaml"
    unseeded.write_text(HPARAMS.read_text().split("\n", 2)[2])
    compare(tmp_path / "a", hparams=unseeded).fails("no hyperparameter seed", "no verdict")
    (tmp_path / "b/runs/none_seed0/save").mkdir(parents=True)
    elsewhere.write_text(HPARAMS.read_text().replace("!ref <output_folder>", str(tmp_path)))
    compare(tmp_path / "b", hparams=elsewhere).fails("outside its output_folder")


def test_a_real_process_fails_with_its_message(tmp_path, monkeypatch):
    monkeypatch.undo()
    assert recipe.launch(["swap", str(tmp_path / "gone.py")], tmp_path / "log", ranks=1) == 1
    assert recipe._cause(tmp_path / "log").endswith("gone.py does not exist.")


def test_every_value_is_shown_and_a_run_that_ignores_it_is_trained_once(tmp_path, launched):
    options = ("--objectives", "none,prototypes", "--seeds", 1, "--metric", "pair_eer")
    out = compare(tmp_path, *options, "--vary", "weight=0,9").succeeds().out
    assert len(launched) == 3 and "difference in pair EER" in out
    scores = {run.name: results(run / "protos") for run in tmp_path.glob("runs/*")}
    for run in scores.values():
        assert f"{100 * run['test']['pair_eer']:.2f}" in out
    none, prototypes = read_csv(tmp_path / "comparison.csv")
    best = min("09", key=lambda w: scores[f"prototypes_seed0_weight-{w}"]["valid"]["pair_eer"])
    assert (none["chosen"], prototypes["chosen"]) == ("any", best)
    eer = scores[f"prototypes_seed0_weight-{best}"]["test"]["pair_eer"]
    assert float(prototypes["difference"]) == pytest.approx(eer - float(none["pair_eer"]), abs=1e-5)


def test_trials_need_a_model(manifest, tmp_path, launched):
    (trials := tmp_path / "trials.txt").write_text(
        "1 class0/s0_0.wav class0/s1_0.wav\n0 class0/s0_0.wav class1/s0_0.wav"
    )
    compare(tmp_path, "--trials", trials).fails("files of the trials are missing")
    compare(tmp_path, "--trials", trials, "--trials_root", manifest.parent).fails("left none")
    assert len(launched) == 1
