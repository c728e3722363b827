"""Every objective with every kind of label, with and without a nuisance or a layout.

Each case works from end to end, or `check` and `train` both refuse it by name.
"""

import functools
import os
from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
import torch
from helpers import read_csv, results, room, run_cli, run_ranks, write_audio

from speechbrain_protos import Classifier
from speechbrain_protos.config.objectives import OBJECTIVES
from speechbrain_protos.files import write_csv

PITCHES = {"high": 2_900, "low": 300, "middle": 1_100, "top": 4_500}
CELLS = {
    "one label": ["low", "middle", "high"],
    "several labels": ["low", "middle", "high", "low;high", "middle;high", ""],
    "one class": ["high", ""],
}
NEW_CELLS = {"one label": ["top", "low"], "several labels": ["top", "top;low"]}
NEW_CELLS["one class"] = ["top", ""]
EXTRAS = {
    "plain": (),
    "nuisance": ("--nuisance", "site"),
    "layout": ("--layout", "{low: {height: 1}, middle: {height: 2}, high: {height: 3}}"),
}
RECIPE = """\
encoder: !new:band_encoder.BandEncoder
number_of_epochs: 2
min_batches: 8
warmup_steps: 2
lr: 0.03
batch_size: 16
hidden_dim: 0
dropout: 0
views: 0
num_workers: 0
find_sound: False
noprogressbar: True
"""
LVQ = {"glvq", "grlvq", "gmlvq", "lgmlvq"}
WITH_PULL = {"prototypes", "ridge", "factors", "joint", "named", "variational"}


class Case(NamedTuple):
    objective: str
    kind: str
    extra: str

    @property
    def refusal(self):
        """What the message must say, or None if the case has a meaning."""
        if self.kind != "one label" and self.objective in {"aam", *LVQ}:
            return f"objective {self.objective} needs one label a clip"
        if self.extra == "layout" and self.kind != "one label":
            return "--layout needs one label a clip"
        if self.extra == "layout" and self.objective not in WITH_PULL:
            return "--layout needs a pull"
        return None

    def arguments(self, folder):
        factors = {"named": "loudness", "factors": "size", "joint": "size"}.get(self.objective)
        return [
            *(folder / "recipe.yaml", "--data_folder", folder / self.kind / "clips.csv"),
            *("--objective", self.objective, *EXTRAS[self.extra]),
            *(("--factors", factors) if factors else ()),
            *(("--label_separator", ";") if self.kind != "one label" else ()),
        ]


CASES = [Case(*case) for case in product(OBJECTIVES, CELLS, EXTRAS)]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids="-".join)


def write_clips(folder, cells, count):
    """The first class is mostly from the site that hisses, and the others from the quiet one."""
    draw, time, rows = np.random.default_rng(len(cells)), np.arange(4_000) / 16_000, []
    for number in range(count):
        cell, speaker = cells[number % len(cells)], number // len(cells) % 8
        pitches = [
            pitch * draw.uniform(0.9, 1.1) for name, pitch in PITCHES.items() if name in cell
        ]
        hisses = (cells[0] in cell.split(";")) != (number // len(cells) % 7 == 3)
        wav = sum(0.1 * np.sin(2 * np.pi * pitch * time) for pitch in pitches)
        path = write_audio(
            folder / f"{number}.wav", wav + room(0.25, 0.003 + 0.02 * hisses, number)
        )
        site, size = ["quiet", "hissing"][hisses], ["small", "big"][number % 5 % 2]
        rows.append({"path": path, "label": cell, "speaker": speaker, "site": site, "size": size})
    write_csv(folder / "clips.csv", rows)
    return folder / "clips.csv"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    (folder / "recipe.yaml").write_text(RECIPE)
    for kind, cells in CELLS.items():
        write_clips(folder / kind, cells, max(48, 12 * len(cells)))
    return folder


@pytest.fixture(scope="module", autouse=True)
def traced_once():
    """Tracing takes most of an export's time. Networks of one shape share a trace, into which each
    puts its own weights. The export still checks each graph against torch."""
    export, programs = torch.onnx.export, {}

    def with_own_weights(module, *arguments, **options):
        network = module.network
        key = module.call, network.architecture.model_dump_json(), network.task.name
        if key not in programs:
            programs[key] = export(module, *arguments, **options, optimize=False)
        programs[key].apply_weights(module.state_dict())
        return programs[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.onnx, "export", with_own_weights)
        yield


@each([case for case in CASES if case.refusal])
def test_it_is_refused_by_name_before_any_work(case, folder, tmp_path):
    checked = run_cli("check", *case.arguments(folder))
    assert checked.status and case.refusal in checked.out
    run_cli("train", *case.arguments(folder), "--output_folder", tmp_path).fails(case.refusal)
    assert not (tmp_path / "run.json").exists()


@each([case for case in CASES if not case.refusal])
def test_it_trains_reloads_evaluates_and_exports(case, folder, tmp_path):
    run, model = tmp_path / "run", tmp_path / "run/model"
    trained = run_cli("train", *case.arguments(folder), "--output_folder", run).succeeds()
    assert ("pass --nuisance site" in trained.err) == (case.extra != "nuisance")
    found, rows = results(run), read_csv(run / "predictions.csv")
    main = "accuracy" if case.kind == "one label" else "map"
    assert found["objective"] == case.objective
    assert found["test"]["ci_low"] <= found["test"][main] <= found["test"]["ci_high"]
    assert found["test"][main] > found["test"]["chance"] + 0.2
    assert found["columns"]["site"] and found["robustness"] and found["labels_to_check"]

    classifier, paths = Classifier(model, trust=True), [row["path"] for row in rows]
    answers = list(classifier.predict_files(paths))
    assert [answer.label for answer in answers] == [row["predicted"] for row in rows]
    assert (classifier.nuisances, classifier.axes) == (
        ["site"] * (case.extra == "nuisance"),
        ["height"] * (case.extra == "layout"),
    )
    assert "It sounds like" in classifier.explain(paths[0])["sentence"]
    evaluated = classifier.evaluate(folder / case.kind / "clips.csv")
    assert evaluated["test"][main] == pytest.approx(found["test"][main], abs=0.01)

    exported = run_cli("export", model, "--trust", "--output_folder", tmp_path / "exported")
    if case.objective == "named":
        exported.fails("A named model cannot be exported")
    elif torch.__version__ >= "2.9":  # the oldest torch has no exporter
        exported.succeeds()
        for ours, light in zip(
            answers, Classifier(tmp_path / "exported").predict_files(paths), strict=True
        ):
            assert (light.label, light.axes) == (ours.label, pytest.approx(ours.axes, abs=1e-3))
            assert light.probabilities == pytest.approx(ours.probabilities, abs=1e-3)

    new = write_clips(tmp_path / "new", NEW_CELLS[case.kind], 16)
    taught = run_cli("teach", model, new, "--trust", "--output_folder", tmp_path / "taught")
    if case.objective != "ridge":
        taught.fails("Only a ridge model can be taught")
    else:
        taught.succeeds()
        assert (
            Classifier(tmp_path / "taught", trust=True).predict(new.with_name("0.wav")).label
            == "top"
        )


def train_on_this_rank(folder, output, cases):
    torch.distributed.init_process_group("gloo")
    for number, case in enumerate(cases):
        how = ("--output_folder", output / str(number), "--batch_size", 8, "--scores_only")
        run_cli("train", *case.arguments(folder), *how).succeeds()
    os._exit(0)


def test_every_case_trains_on_two_ranks(folder, tmp_path):
    """A case with a nuisance does all that the plain one does, so it stands for both."""
    cases = [case for case in CASES if not case.refusal and case.extra != "plain"]
    train = functools.partial(train_on_this_rank, folder, tmp_path, cases)
    assert run_ranks([], 2, train) == [0, 0]
    for number, case in enumerate(cases):
        test = results(tmp_path / str(number))["test"]
        assert test["accuracy" if case.kind == "one label" else "map"] > test["chance"] + 0.2, case
        paths = [row["path"] for row in read_csv(tmp_path / str(number) / "predictions.csv")]
        assert len(set(paths)) == len(paths) == test["count"]
