"""Several labels a clip, as people store them."""

import json

import pytest
from helpers import write_audio

from speechbrain_protos.corpora import Clip, read_audio_folder
from speechbrain_protos.corpora.labels import labels_in
from speechbrain_protos.corpora.splits import make_splits
from speechbrain_protos.files import write_csv


@pytest.mark.parametrize(
    ("cell", "labels"),
    [
        ("dog | rain;", ["dog", "rain"]),
        ("['yes', \"it's, so\"]", ["yes", "it's, so"]),
        ("['yes' 'no']", ["yes", "no"]),
        ("('yes',)", ["yes"]),
        ("[3, 14]", ["3", "14"]),
        ("[]", []),
        ("[noise]", ["[noise]"]),
        ("Chirp, tweet", ["Chirp, tweet"]),
    ],
)
def test_a_cell(cell, labels):
    assert labels_in(cell) == labels


def read(tmp_path, cells, **how):
    write_csv(tmp_path / "a.csv", [{"path": f"{n}.wav", "label": c} for n, c in enumerate(cells)])
    return read_audio_folder(tmp_path / "a.csv", **how)


def test_an_empty_cell_is_none_only_among_several_labels(tmp_path):
    assert [clip.classes for clip in read(tmp_path, ["b;a", ""]).clips] == [("a", "b"), ()]
    corpus = read(tmp_path, ["['a']", "b", ""])
    assert (
        corpus.task.name == "one label"
        and corpus.labels == ["a", "b"]
        and len(corpus.bad_rows) == 1
    )


def test_commas_part_labels_only_if_asked_to(tmp_path):
    assert read(tmp_path, ["a,b", "b"]).labels == ["a,b", "b"]
    assert read(tmp_path, ["a,b", "b"], label_separator=",").labels == ["a", "b"]


def test_a_list_in_json(tmp_path):
    rows = [{"path": "1.wav", "labels": ["rain", "Chirp, tweet"]}, {"path": "2.wav", "labels": []}]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    clips = read_audio_folder(tmp_path / "a.json").clips
    assert [clip.label for clip in clips] == ["Chirp, tweet;rain", ""]


@pytest.mark.parametrize(
    ("lines", "labels"),
    [
        (["0\t1\tdog", "0.9\t2\train"], ["dog", "rain"]),
        (["0\t1\tdog", "0.5\t2\train", "3\t4\tdog"], ["dog;rain", "dog;rain", "dog"]),
        (["0\t1\tdog", "0\t1\train"], ["dog;rain"]),
    ],
)
def test_marked_sounds_that_overlap(tmp_path, lines, labels):
    write_audio(tmp_path / "a.wav")
    (tmp_path / "a.txt").write_text("\n".join(lines))
    assert [clip.label for clip in read_audio_folder(tmp_path).clips] == labels


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_class_that_never_sounds_alone_is_on_every_side(seed):
    labels = [["a"]] * 30 + [["b"]] * 30 + [["a", "rare"], ["b", "rare"], ["a", "b", "rare"], []]
    clips = [Clip(f"{n}.wav", "", digest=str(n)).with_labels(c) for n, c in enumerate(labels)]
    for part in make_splits(clips, None, 0.2, 0.15, seed):
        assert {name for index in part for name in clips[index].classes} == {"a", "b", "rare"}
