"""Data that would be misread in silence, or refused for no good reason."""

import json
from dataclasses import replace

import numpy as np
import pytest
from corpora.test_corpus_layouts import checked, fields, json_lines, lay_out
from helpers import TINY, buzz, read_csv, results, run_cli, write_audio
from media import encode, murmur

from speechbrain_protos import Classifier
from speechbrain_protos.audio import load_audio, resample
from speechbrain_protos.config.settings import DataSettings
from speechbrain_protos.corpora.trials import Trial, read_trials
from speechbrain_protos.data.dataset import Data, read_corpus
from speechbrain_protos.factors.measures import pitch_median
from speechbrain_protos.migrations.runs import former_readings

COPIES = {
    "a.flac": lambda path, wav: write_audio(path, wav),
    "a.mp3": lambda path, wav: write_audio(path, wav),
    "a.ogg": lambda path, wav: write_audio(path, np.stack([wav, wav], axis=1) / 2),
    "a.m4a": lambda path, wav: encode(path, wav, 16_000, "ipod", "aac"),
    "a.wav": lambda path, wav: write_audio(path, resample(wav, 32_000), 8_000),
}


def formerly(path):
    """The ways in which a run of the first two releases may have read the clips."""
    settings = DataSettings(data_folder=path)
    corpus = read_corpus(settings)
    readings = (replace(corpus, clips=clips) for clips in former_readings(corpus.clips))
    return [Data(settings, False, reading, cached=False).clips for reading in readings]


@pytest.mark.parametrize("name", COPIES)
def test_a_test_clip_that_is_a_training_clip_in_another_format(tmp_path, name):
    names = [f"{s}/{label}/{n}.wav" for s in ("train", "test") for label in "xy" for n in range(5)]
    lay_out(tmp_path, *names, seconds=1)
    assert "the same recording" not in run_cli("check", tmp_path).out
    COPIES[name](tmp_path / "test/x" / name, load_audio(tmp_path / "train/x/3.wav"))
    (line,) = (x for x in run_cli("check", tmp_path).out.splitlines() if "the same recording" in x)
    assert f"test/x/{name}" in line and "train/x/3.wav" in line


@pytest.mark.parametrize("column", ["path", "audio_filepath"])
@pytest.mark.parametrize("other", [None, 1])
def test_a_null_offset_is_the_start(tmp_path, column, other):
    rows = [{column: "a.wav", "label": "x", "offset": o, "duration": 0.5} for o in (None, other)]
    lay_out(tmp_path, "a.wav", seconds=2, **{"m.jsonl": json_lines(*rows)})
    assert fields(checked(tmp_path)[0], "start", "seconds") == [(0, 0.5), (other or 0, 0.5)]
    assert 2 in [clips[0].seconds for clips in formerly(tmp_path)]


@pytest.mark.parametrize(
    ("label", "said"),
    [
        (lambda n: [["angry", "strong"], ["sad"]][n % 2], None),
        (lambda n: n % 24 / 10, "--targets"),
        (lambda n: 100 + n, "--targets"),
        (lambda n: n % 8, None),
        (lambda n: ["Chirp, tweet", "rock & roll"][n % 2], None),
    ],
)
def test_labels_that_are_no_classes(manifest, tmp_path, label, said):
    rows = [{"path": row["path"], "label": label(n)} for n, row in enumerate(read_csv(manifest))]
    (tmp_path / "m.json").write_text(json.dumps(rows))
    found = run_cli("check", tmp_path / "m.json", "--data_root", manifest.parent)
    assert (said in found.out and "1 problem found" in found.out) if said else found.status == 0


@pytest.mark.parametrize("layout", ["metadata", "one table", "folders", "tables", "column"])
def test_the_hubs_splits(tmp_path, layout):
    splits = {"dev.other": "valid", "test-clean": "test", "train-clean-100": "train"}
    names = [f"{split}/{label}/1.wav" for split in splits for label in ("cat", "dog")]
    rows = [f"{name},{name.split('/')[1]}" for name in names]
    inner = "file_name,label\ncat/1.wav,cat\ndog/1.wav,dog"
    tables = {
        "metadata": {f"{split}/metadata.csv": inner for split in splits},
        "one table": {"metadata.csv": "\n".join(["file_name,label", *rows])},
        "tables": {
            f"{s}.csv": "\n".join(["path,label", *(r for r in rows if s in r)]) for s in splits
        },
        "column": {
            "m.csv": "\n".join(["path,label,split", *(f"{r},{r.split('/')[0]}" for r in rows)])
        },
    }
    lay_out(tmp_path, *names, **tables.get(layout, {}))
    clips, _ = checked(tmp_path / "m.csv" if layout == "column" else tmp_path)
    expected = [(label, split) for split in splits.values() for label in ("cat", "dog")]
    assert fields(clips, "label", "split") == expected
    if layout == "metadata":
        assert {None} in [{clip.split for clip in clips} for clips in formerly(tmp_path)]


def test_classes_may_have_the_words_of_splits_in_them(tmp_path):
    clips, _ = checked(lay_out(tmp_path, "test_tone/1.wav", "train_horn/1.wav"))
    assert fields(clips, "label", "split") == [("test_tone", None), ("train_horn", None)]


@pytest.mark.parametrize(
    "table",
    [
        "path,file_name,label\nb.wav,a.wav,cat",
        "audio_file_name,label\na.wav,cat",
        "path,audio_file_name,label\n/gone/x.mp3,a.wav,cat",
        "image_file_name,noisy_audio_file_name,label\nx.png,a.wav,cat",
        "path,file_name,label\na.wav,its old name.wav,cat",
    ],
)
def test_an_audiofolders_file_is_its_file_name(tmp_path, table):
    lay_out(tmp_path, "a.wav", "b.wav", **{"metadata.csv": table})
    assert fields(checked(tmp_path)[0], "path") == [(tmp_path / "a.wav",)]


def test_kaldis_channels_and_overshoot(tmp_path):
    sides = np.stack([murmur(2), murmur(2, seed=1)], axis=1)
    write_audio(tmp_path / "call.wav", sides, subtype="FLOAT")
    segments = "a r 0 1 0\nb r 0 1 1\nc r 1 2.4 B\n"
    files = {"wav.scp": "r call.wav", "segments": segments, "utt2label": "a x\nb y\nc y\nd y\ne y"}
    clips = Data(DataSettings(data_folder=lay_out(tmp_path, **files)), False).clips
    expected = sides[:16_000, 0], sides[:16_000, 1], sides[16_000:, 1]
    np.testing.assert_allclose([clip.load() for clip in clips], expected, atol=1e-6)
    assert [(None,), (None,)] in [fields(clips, "channel") for clips in formerly(tmp_path)]
    lay_out(tmp_path, segments=segments + "d r 1 2.6\ne r 0 1 2\n")
    said = run_cli("check", tmp_path).fails().out
    assert "from 1 to 2.6 s is not inside" in said and "it has 2 channels" in said


def test_common_voice_with_no_dev_rows_and_blank_labels(tmp_path):
    header = "client_id\tpath\tage\n"
    rows = [f"c{n}\t{n}.wav\t{['teens', 'forties', ''][n % 3]}\n" for n in range(9)]
    tables = {"train.tsv": rows[:6], "dev.tsv": [], "test.tsv": rows[6:], "validated.tsv": rows}
    tables = {name: header + "".join(own) for name, own in tables.items()}
    lay_out(tmp_path, *(f"clips/{n}.wav" for n in range(9)), **tables)
    clips, warnings = checked(tmp_path, label_column="age")
    assert [clip.split for clip in clips] == ["test"] * 2 + ["train"] * 4
    assert "train.tsv: left out 2 rows with no age" in warnings


@pytest.mark.parametrize(
    "text",
    [
        "0 b target\n0 c nontarget",
        "enrol,test,target\n0,b,Target\n0,c,NONTARGET",
        "target enrol test\ntarget 0 b\nnontarget\t0\tc",
    ],
)
def test_kaldis_trial_lists(tmp_path, text):
    (tmp_path / "trials").write_text(text)
    assert read_trials(tmp_path / "trials") == [Trial(True, "0", "b"), Trial(False, "0", "c")]


@pytest.mark.parametrize("scp", ["", "a a.wav\nb b.wav\nc c.wav\nquiet quiet.wav"])
def test_trials_by_utterance_give_a_threshold_and_name_a_silent_file(trained, tmp_path, scp):
    for name, wav in {
        "a": buzz(110),
        "b": buzz(112),
        "c": buzz(360),
        "quiet": np.zeros(8_000),
    }.items():
        write_audio(tmp_path / f"{name}.wav", wav)
    trials = {"trials": "a b target\na c nontarget\nb quiet nontarget"}
    lay_out(tmp_path, **trials, **{"wav.scp": scp} if scp else {})
    out = ("--output_folder", tmp_path / "out")
    run = run_cli("evaluate", trained() / "model", "--trials", tmp_path / "trials", *out).succeeds()
    threshold = results(tmp_path / "out")["trials"]["threshold"]
    assert "'quiet' mean little: it is silent" in run.err and f"{threshold:.4f}" in run.out
    rows = read_csv(tmp_path / "out/predictions.csv")
    assert [float(row["score"]) > threshold for row in rows] == [True, False, False]


@pytest.mark.parametrize("fit_range", [False, True])
@pytest.mark.parametrize("pitch", [550, 750, 900, 1_500, 3_100])
def test_a_pitch_above_a_voices(pitch, fit_range):
    tone = np.sin(2 * np.pi * pitch * np.arange(8_000) / 16_000)
    for wav in [tone, buzz(pitch)][: 1 + (pitch < 1_000)]:
        assert pitch_median(wav, 16_000, fit_range) == pytest.approx(pitch, rel=0.01)


def test_a_model_keeps_its_pitch_ceiling(manifest, tmp_path):
    named = ("--objective", "named", "--free_dim", 0, "--factors", "pitch_median,pitch_range")
    options = ("--output_folder", tmp_path, *TINY, *named, "--pitch_ceiling", 2_000)
    run_cli("train", manifest, *options).succeeds()
    cry = write_audio(tmp_path / "cry.wav", np.concatenate([buzz(450, 0.4), buzz(800, 0.2)]))
    factors = Classifier(tmp_path / "model").explain(cry)["factors"]
    assert factors["pitch_range"]["value"] == pytest.approx(12 * np.log2(800 / 450), abs=0.2)
