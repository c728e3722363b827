"""The corpus readers and the paper's recipes, on small trees in each release's layout."""

import hashlib
import http.server
import io
import runpy
import shutil
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest
import torch
from helpers import ROOT, buzz, composed, read_csv, results, run_cli, write_audio
from hyperpyyaml import load_hyperpyyaml
from hypothesis import given
from hypothesis import strategies as st

from speechbrain_protos import InputError
from speechbrain_protos.corpora import (
    esc50,
    read_esc50,
    read_iemocap,
    read_speech_commands,
    speech_commands,
)
from speechbrain_protos.corpora.iemocap import parse_labels

CORPORA = ("ESC50", "IEMOCAP", "SpeechCommands")
RECIPES = [p for name in CORPORA for p in sorted(ROOT.glob(f"recipes/{name}/hparams/*.yaml"))]
RECIPES = [path for path in RECIPES if path.stem != "dimensions"]  # it has no classes
TEST_CLIPS = {"ESC50": 4, "SpeechCommands": 12, "IEMOCAP": 5}

# The mean loss of the first two epochs, as the recipes of version 0.3.0 gave it. AST is left out,
# since its random weights depend on the version of transformers.
FIRST_LOSSES = {
    "ESC50-beats": [1.0357, 1.0208],
    "ESC50-ecapa": [1.3086, 1.1961],
    "IEMOCAP-beats": [1.7462, 1.6514],
    "IEMOCAP-ecapa": [1.7718, 1.6986],
    "IEMOCAP-ecapa_ratings": [3.4953, 3.4917],
    "IEMOCAP-ecapa_tuned": [4.341, 4.2575],
    "SpeechCommands-beats": [2.7659, 2.6937],
    "SpeechCommands-ecapa": [2.9927, 2.8895],
}


def lay_out_esc50(root):
    lines = ["filename,fold,target,category,esc10,src_file,take"]
    for index in range(20):
        fold, (target, category) = index % 5 + 1, [(0, "dog"), (41, "chainsaw")][index // 10]
        write_audio(root / f"audio/{index}.wav", buzz(100 + 9 * index, rate=44_100), 44_100)
        lines.append(f"{index}.wav,{fold},{target},{category},True,{index},A")
    (root / "meta").mkdir()
    (root / "meta/esc50.csv").write_text("\n".join(lines))


def lay_out_speech_commands(root):
    words = [*speech_commands.COMMANDS, "cat", "tree"]
    for number, word in enumerate(words):
        for speaker in range(4):
            write_audio(root / f"{word}/{speaker}_nohash_0.wav", buzz(90 + 20 * number + speaker))
    write_audio(root / "_background_noise_/hum.wav", buzz(50, 10))
    for speaker, name in enumerate(["validation_list.txt", "testing_list.txt"]):
        (root / name).write_text("".join(f"{word}/{speaker}_nohash_0.wav\n" for word in words))


def lay_out_iemocap(root, ratings_vary=False):
    for session in range(1, 6):
        dialog, lines = f"Ses0{session}M_script01_1b", ["% [START_TIME - END_TIME] TURN_NAME"]
        for index, code in enumerate(["neu", "hap", "exc", "ang", "sad", "xxx", "fru"] * 2):
            turn = f"{dialog}_{'FM'[index // 7]}{index:03d}"
            samples = buzz(100 + 15 * index + session, 0.4 + index / 50, level=0.02 + index / 50)
            write_audio(root / f"Session{session}/sentences/wav/{dialog}/{turn}.wav", samples)
            ratings = (
                [1 + index / 4, 1 + index % 5, 2.5 + session / 2] if ratings_vary else [2.5] * 3
            )
            lines += [f"[6.2901 - 8.2357]\t{turn}\t{code}\t{ratings}", "C-E2:\tNeutral;\t()"]
        labels = root / f"Session{session}/dialog/EmoEvaluation"
        labels.mkdir(parents=True)
        (labels / f"{dialog}.txt").write_text("\r\n".join(lines))
        (labels / f"._{dialog}.txt").write_bytes(b"[\x00\xff")


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    root = tmp_path_factory.mktemp("releases")
    lay_out_esc50(root / "ESC50")
    lay_out_speech_commands(root / "SpeechCommands")
    lay_out_iemocap(root / "IEMOCAP")
    return root


@pytest.mark.parametrize("hparams", RECIPES, ids=lambda p: f"{p.parts[-3]}-{p.stem}")
def test_recipe_trains_tests_and_exports(hparams, releases, tmp_path, monkeypatch):
    corpus, script = hparams.parts[-3], hparams.parents[1] / "train.py"
    arguments = [script, hparams, "--data_folder", releases / corpus, "--output_folder", tmp_path]
    arguments += ["--tiny", "True", "--number_of_epochs=2", "--batch_size", 8]
    monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
    runpy.run_path(str(script), run_name="__main__")

    assert load_hyperpyyaml((tmp_path / "hyperparams.yaml").read_text())["batch_size"] == 8
    if hparams.stem != "ast":
        losses = [epoch["train"]["loss"] for epoch in results(tmp_path)["history"]]
        assert losses == pytest.approx(FIRST_LOSSES[f"{corpus}-{hparams.stem}"], abs=2e-3)
    rows = read_csv(tmp_path / "predictions.csv")
    assert results(tmp_path)["test"]["count"] == len(rows) == TEST_CLIPS[corpus]
    again = run_cli("predict", tmp_path / "model", *(row["path"] for row in rows)).rows
    for row, expected in zip(again, rows, strict=True):
        assert float(row["probability"]) == pytest.approx(float(expected["probability"]), abs=1e-4)


def test_iemocaps_ratings_are_predicted_for_every_utterance(tmp_path_factory, tmp_path):
    lay_out_iemocap(data := tmp_path_factory.mktemp("IEMOCAP"), ratings_vary=True)
    flags = ("--data_folder", data, "--output_folder", tmp_path, "--tiny", "--debug")
    run_cli("train", ROOT / "recipes/IEMOCAP/hparams/dimensions.yaml", *flags).succeeds()
    rows = read_csv(tmp_path / "predictions.csv")
    assert sorted(float(row["valence"]) for row in rows) == [1 + index / 4 for index in range(14)]
    assert list(results(tmp_path)["targets"]) == ["valence", "activation", "dominance"]
    (again,) = run_cli("predict", tmp_path / "model", rows[0]["path"]).rows
    assert float(again["valence"]) == pytest.approx(float(rows[0]["predicted_valence"]), abs=1e-3)


@pytest.mark.parametrize("hparams", RECIPES, ids=lambda p: f"{p.parts[-3]}-{p.stem}")
def test_a_tiny_encoder_has_room_for_the_whole_corpus(hparams, tmp_path):
    classes = {"ESC50": 50, "SpeechCommands": 35, "IEMOCAP": 4}[hparams.parts[-3]]
    recipe = composed(hparams, output_folder=tmp_path, tiny=True, objective="prototypes")
    assert len(recipe.document.value("prototypes").codes) == classes


def test_the_papers_iemocap_setting(tmp_path):
    recipe = composed(ROOT / "recipes/IEMOCAP/hparams/ecapa.yaml", output_folder=tmp_path)
    hparams = recipe.document.load()
    weights = hparams["compute_cost"].term.weights_like(torch.zeros(1, 16))
    assert hparams["embedding_model"].dim == 16 and (weights == 1 / 16).all()
    assert hparams["classifier"].bias is None and "factor_branch" not in hparams["modules"]
    assert hparams["women_only"] and not recipe.settings.views


def test_readers(releases, caplog):
    assert read_esc50(str(releases / "ESC50")).labels == ["dog", "chainsaw"]
    assert "clips: 20 instead of 2,000" in caplog.text
    women = read_iemocap(releases / "IEMOCAP", women_only=True).clips
    assert Counter(c.label for c in women) == {"neutral": 5, "happy": 10, "angry": 5, "sad": 5}
    assert {(c.group, c.fold) for c in women} == {(f"Ses0{n}F", n) for n in range(1, 6)}
    assert len(read_iemocap(str(releases / "IEMOCAP")).clips) == 50


def test_twelve_classes(releases):
    corpus = read_speech_commands(str(releases / "SpeechCommands"), classes=12)
    assert len(corpus.labels) == 12
    assert set(Counter(c.label for c in corpus.clips if c.split == "train").values()) == {2}
    silence = sorted((c.start, c.end, c.split) for c in corpus.clips if c.label == "silence")
    assert [split for *_, split in silence] == ["train", "train", "valid", "test"]
    assert silence[1][1] <= silence[2][0] and silence[2][1] <= silence[3][0]


def test_the_official_lists(real_data, tmp_path):
    for name in ("validation_list.txt", "testing_list.txt"):
        for line in Path(shutil.copy(real_data / "lists" / name, tmp_path)).read_text().split():
            (tmp_path / line).parent.mkdir(exist_ok=True)
            (tmp_path / line).touch()
    corpus = read_speech_commands(tmp_path)
    assert Counter(clip.split for clip in corpus.clips) == {"valid": 9_981, "test": 11_005}
    assert len(corpus.labels) == 35


@pytest.mark.parametrize(
    ("read", "missing"),
    [
        (read_esc50, "meta/esc50.csv"),
        (read_speech_commands, "testing_list"),
        (read_iemocap, "sail"),
    ],
)
def test_a_wrong_folder_names_what_is_missing(read, missing, tmp_path):
    with pytest.raises(InputError, match=missing):
        read(tmp_path)


TURN_PIECES = [
    "[1.0 - 2.0]\t",
    "Ses03M_impro05a_F012",
    "Ses09F_x_M1",
    "\texc",
    "\tfru",
    "\n",
    "[",
    "/",
]


@given(st.lists(st.sampled_from(TURN_PIECES) | st.text(max_size=3), max_size=12).map("".join))
def test_any_label_file_gives_records_or_a_clear_error(rest):
    try:
        clips = parse_labels("[0 - 1]\tSes01M_a_F000\tsad\n" + rest, "x.txt", Path("root"))
    except InputError as error:
        assert str(error).startswith("x.txt, line")
    else:
        assert (clips[0].label, clips[0].group) == ("sad", "Ses01F")
        assert all(len(clip.path.parts) == 6 and 1 <= clip.fold <= 5 for clip in clips)


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        body, cut = b"", False

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(self.body)))
            self.end_headers()
            shutil.copyfileobj(io.BytesIO(self.body[: 5_000 if self.cut else None]), self.wfile)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield Handler, f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_an_interrupted_download_leaves_no_folder(server, releases, tmp_path, monkeypatch):
    handler, address = server
    handler.body = Path(shutil.make_archive(tmp_path / "a", "zip", releases, "ESC50")).read_bytes()
    monkeypatch.setattr(esc50, "URL", f"{address}/master.zip")
    handler.cut = True
    with pytest.raises(InputError, match=r"Downloading .* failed"):
        read_esc50(tmp_path / "corpus", download=True)
    assert not (tmp_path / "corpus").exists()
    handler.cut = False
    assert len(read_esc50(tmp_path / "corpus", download=True).clips) == 20
    assert sorted(path.name for path in (tmp_path / "corpus").iterdir()) == ["audio", "meta"]


def test_a_download_is_checked_against_its_checksum(server, releases, tmp_path, monkeypatch):
    handler, address = server
    archive = shutil.make_archive(tmp_path / "a", "gztar", releases / "SpeechCommands")
    handler.body = Path(archive).read_bytes()
    monkeypatch.setattr(speech_commands, "URL", f"{address}/words.tar.gz")
    with pytest.raises(InputError, match="hash"):
        read_speech_commands(tmp_path / "corpus", download=True)
    assert not (tmp_path / "corpus").exists()
    monkeypatch.setattr(speech_commands, "SHA256", hashlib.sha256(handler.body).hexdigest())
    assert len(read_speech_commands(tmp_path / "corpus", download=True).clips) == 48
