"""An exported folder answers as its model does, and needs no torch."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import PITCHES, ROOT, buzz, run_cli, write_audio, write_corpus
from stored import write_recordings

from speechbrain_protos import Classifier
from speechbrain_protos.model import tracing

VIEWS = ("--views", 3)
# Without the light environment, this one stands in, with all else out of reach.
BLOCKED = """
import runpy, sys
allowed = "av numpy onnxruntime pydantic pydantic_core tqdm speechbrain_protos annotated_types"
allowed = {*allowed.split(), "typing_extensions", "typing_inspection", *sys.stdlib_module_names}
class Only:
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] not in allowed and not name.startswith("_sysconfig"):
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Only())
import speechbrain_protos.errors
speechbrain_protos.errors.find_spec = lambda name: None
runpy.run_module("speechbrain_protos", run_name="__main__")
"""


def light(*arguments):
    """The command line for a machine with only the folder's requirements."""
    python = os.environ.get("PROTOS_LIGHT_PYTHON")
    start = [python, "-m", "speechbrain_protos"] if python else [sys.executable, "-c", BLOCKED]
    return [*start, *map(str, arguments)]


def run_light(*arguments):
    return subprocess.run(light(*arguments), capture_output=True, text=True, cwd=ROOT)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return write_recordings(tmp_path_factory.mktemp("recordings"))


@pytest.fixture(scope="module")
def model(trained):
    return trained(*VIEWS) / "model"


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported") / "folder"
    with pytest.MonkeyPatch.context() as patch:  # as for a user, so that there are paths to remove
        patch.setattr("torch.fx.config.do_not_emit_stack_traces", False, raising=False)
        run_cli("export", model, "--output_folder", folder).succeeds()
    return folder


def assert_same_answers(model, folder, recordings):
    ours, theirs = (Classifier(source, false_rejection_rate=0.2) for source in (folder, model))
    paths = sorted((recordings / "clips").iterdir())
    for a, b in zip(ours.predict_files(paths), theirs.predict_files(paths), strict=True):
        assert (a.label, a.start, a.end, a.warning) == (b.label, b.start, b.end, b.warning)
        assert a.probabilities == pytest.approx(b.probabilities, abs=0.002)
    found, expected = (list(c.detect(recordings / "scene.wav")) for c in (ours, theirs))
    assert [(e.start, e.end, e.label) for e in found] == [
        (e.start, e.end, e.label) for e in expected
    ]
    return found


def test_the_folder_gives_the_models_answers_and_events(model, folder, recordings):
    assert len(assert_same_answers(model, folder, recordings)) >= 9
    assert str(ROOT).encode() not in (folder / "encode.onnx").read_bytes()


@pytest.mark.parametrize(
    "arguments",
    [
        ("--encoder", "ast", "--objective", "lgmlvq"),
        ("--encoder", "wav2vec2", "--objective", "ridge"),
        ("--encoder", "beats"),
    ],
    ids=lambda arguments: arguments[1],
)
def test_every_encoder_is_exported(trained, recordings, tmp_path, arguments):
    """The other tests here export Whisper, and the demo's exports ECAPA."""
    model = trained(*arguments, "--number_of_epochs", 1) / "model"
    run_cli("export", model, "--output_folder", tmp_path / "out").succeeds()
    assert_same_answers(model, tmp_path / "out", recordings)


def test_a_model_of_long_clips_gets_a_second_graph(model, recordings, tmp_path):
    copy = shutil.copytree(model, tmp_path / "model")
    description = json.loads((copy / "model.json").read_text())
    (copy / "model.json").write_text(json.dumps(description | {"whole_seconds": 34}))
    said = run_cli("export", copy, "--output_folder", tmp_path / "out", "--int8").succeeds().out
    assert "of synthetic sounds" in said
    ours, theirs = (Classifier(f).predict(buzz(200, 33)) for f in (tmp_path / "out", copy))
    assert (ours.label, ours.end) == (theirs.label, 33)
    assert 0 < np.abs(ours.embedding - theirs.embedding).max() < 0.2
    assert b"MatMulNBits" in (tmp_path / "out/encode_long.onnx").read_bytes()
    alone = Classifier(tmp_path / "out").embed([path := recordings / "clips/clean.wav"])
    loud = write_audio(tmp_path / "loud.wav", buzz(300, level=0.4))
    np.testing.assert_allclose(
        Classifier(tmp_path / "out").embed([path, loud])[:1], alone, atol=1e-3
    )


def test_it_runs_without_torch(model, folder, manifest, recordings, tmp_path):
    assert (folder / "requirements.txt").read_text() == (
        ROOT / "speechbrain_protos/runtime/requirements.txt"
    ).read_text()
    for command, *rest in [
        ("predict", recordings / "clips", "--false_rejection_rate", 0.2),
        ("detect", recordings / "scene.wav"),
    ]:
        done = run_light(command, folder, *rest)
        assert done.returncode == 0, done.stderr
        labels = [row["label"] for row in run_cli(command, model, *rest).rows]
        assert [
            line.split(",")[1 if command == "predict" else 3]
            for line in done.stdout.splitlines()[1:]
        ] == labels
    assert not run_light("embed", folder, manifest, "--output", tmp_path / "e.npz").returncode
    assert set(np.load(tmp_path / "e.npz")["labels"]) == set(PITCHES)
    for command in [
        ("predict", model, manifest.parent),
        ("train", manifest, "--output_folder", tmp_path),
    ]:
        done = run_light(*command)
        assert done.returncode == 1 and "needs torch" in done.stderr
        assert len(done.stderr.splitlines()) == 1


def test_standard_input_gives_each_event_while_it_is_still_open(folder, recordings):
    expected = [row["label"] for row in run_cli("detect", folder, recordings / "scene.wav").rows]
    audio = bytearray((recordings / "scene.wav").read_bytes())
    audio[4:8] = audio[40:44] = b"\xff\xff\xff\x7f"  # as a recorder writes its header
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(light("detect", folder, "-"), cwd=ROOT, **pipes) as process:
        (watchdog := threading.Timer(60, process.kill)).start()  # a held event must not hang this
        process.stdin.write(audio[: 44 + 2 * 16_000 * 6])  # the first event ends at 1.5 s
        process.stdin.flush()
        lines = [process.stdout.readline(), process.stdout.readline()]
        lines += process.communicate(audio[44 + 2 * 16_000 * 6 :])[0].splitlines()
        watchdog.cancel()
    assert [line.split(b",")[3].decode() for line in lines[1:]] == expected


@pytest.mark.parametrize(
    ("harm", "phrase"),
    [
        (lambda f: (f / "encode.onnx").write_bytes(b"cut"), "encode.onnx: its checksum"),
        (lambda f: (f / "decide.onnx").unlink(), "decide.onnx: it is missing"),
        (lambda f: (f / "export.json").unlink(), "is damaged"),
        (lambda f: (f / "export.json").write_text('{"format": 1}'), "hear is missing"),
        (lambda f: (f / "export.json").write_text('{"format": 2}'), "rejection is missing"),
        (lambda f: (f / "export.json").write_text('{"format": 99}'), "newer format"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(folder, recordings, tmp_path, harm, phrase):
    harm(copy := Path(shutil.copytree(folder, tmp_path / "copy")))
    run_cli("predict", copy, recordings / "clips/clean.wav").fails(phrase)


def test_export_replaces_nothing_but_an_export(model, folder, tmp_path):
    write_corpus(tmp_path, speakers=1)
    run_cli("export", model, "--output_folder", tmp_path).fails("holds other files")
    run_cli("export", model, "--output_folder", model).fails("holds other files")
    run_cli("export", folder, "--output_folder", tmp_path / "again").fails("is an exported folder")
    run_cli("explain", folder, tmp_path / "class0").fails("cannot explain")


@pytest.mark.parametrize("labels", [["a", "b"], ["a", "b", "c", "d"], ["a", "a", "b"]])
def test_other_labels_than_the_graphs_are_damage(folder, recordings, tmp_path, labels):
    path = shutil.copytree(folder, tmp_path / "copy") / "export.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"labels": labels}))
    run_cli("predict", path.parent, recordings / "clips").fails("damaged", "3 different labels")


def test_large_weights_go_into_a_file_of_their_own(model, recordings, tmp_path, monkeypatch):
    monkeypatch.setattr(tracing, "_LARGEST_INLINE", 50_000)
    run_cli("export", model, "--output_folder", tmp_path / "out").succeeds()
    assert_same_answers(model, tmp_path / "out", recordings)
    (tmp_path / "out/encode.onnx.data").write_bytes(b"")
    run_cli("predict", tmp_path / "out", recordings / "clips").fails("damaged", "encode.onnx.data")


def test_an_older_torch_is_named(model, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.8.0"))
    run_cli("export", model, "--output_folder", tmp_path / "out").fails("needs torch 2.9")


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="it takes Linux")
def test_it_keeps_to_the_cores_that_it_was_given(folder):
    script = f"""
import os, pathlib
os.environ.pop("OMP_NUM_THREADS")
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from speechbrain_protos.runtime.exported import session
graph = session(pathlib.Path({str(folder / "encode.onnx")!r}))
cores = set().union(*(os.sched_getaffinity(int(n)) for n in os.listdir("/proc/self/task")))
print(len(cores), graph.get_session_options().intra_op_num_threads)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT).split() == [b"1"] * 2
