"""Data that can be trained on, but would mislead."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, check_audio, run_cli, write_audio
from media import murmur

from speechbrain_protos.corpora import Clip, Corpus, read_audio_folder, read_esc50
from speechbrain_protos.corpora.check import check_splits
from speechbrain_protos.corpora.splits import make_splits, with_folds


def clips_of(**sizes):
    labels = [label for label, size in sizes.items() for _ in range(size)]
    return [Clip(Path(f"{i}.wav"), label, digest=str(i)) for i, label in enumerate(labels)]


def split(clips, test_fold=None, **options):
    splits = make_splits(clips, test_fold, 0.2, 0.15, 0, **options)
    return splits, check_splits(Corpus("", clips), splits, test_fold)


def test_a_very_small_class_is_named():
    assert split(clips_of(a=100, b=100, c=30))[1].warnings == []
    (warning,) = split(clips_of(a=100, b=100, rare=3))[1].warnings
    assert "'rare' (3)" in warning and "'a'" not in warning


def test_a_class_with_no_test_clip_is_named():
    clips = clips_of(a=20, b=20, late=20)
    clips = [replace(c, fold=2 if c.label == "late" else 1 + i % 2) for i, c in enumerate(clips)]
    assert split(clips, 1)[1].warnings == [
        "these classes have no test clip and stay untested, so the scores leave them out: 'late'"
    ]


def test_three_clips_a_class():
    clips = clips_of(a=3, b=3, c=3)
    assert list(map(len, split(clips)[0])) == [3, 3, 3]
    splits, found = split(clips, spare_tiny_classes=True)
    assert list(map(len, splits)) == [6, 0, 3] and splits.test == split(clips)[0].test
    assert "the score means little: it rests on 3 test clips" in found.warnings[0]


def test_a_tiny_class_beside_large_ones_gives_nothing_to_validation():
    clips = clips_of(a=100, b=100, rare=3)
    splits, _ = split(clips, spare_tiny_classes=True)
    assert Counter(clips[index].label for index in splits.valid) == {"a": 12, "b": 12}
    assert sum(clips[index].label == "rare" for index in splits.train) == 2


def segments(recordings):
    """Pairs of overlapping segments, in two classes."""
    return [
        Clip(Path(f"{name}.wav"), "ab"[i // 2 % 2], start, start + 1, digest=name)
        for name in recordings
        for i in range(80)
        for start in [i // 2 * 2 + i % 2 * 0.5]
    ]


def test_one_long_recording_is_split_by_time():
    clips = segments("x")
    splits, found = split(clips)
    for part in splits:
        assert {clips[index].label for index in part} == {"a", "b"}
        assert all(index ^ 1 in part for index in part)
    assert not found.errors and len(found.warnings) == 1
    assert "'x.wav' had to be split by time" in found.warnings[0]
    folded = with_folds(clips, 4, 0)
    assert len({(clip.fold, clip.label) for clip in folded}) == 8
    assert "split by time" in split(folded, 1)[1].warnings[0]


def test_enough_recordings_are_kept_whole():
    clips = segments("vwxyz")
    splits, found = split(clips)
    assert sorted(len({clips[index].digest for index in part}) for part in splits) == [1, 1, 3]
    assert not found.warnings


def test_the_leaks_of_esc50s_own_folds_get_no_warning(tmp_path):
    rows = [f"{i}.wav,{1 + i % 2},{i // 10},class{i // 10},{i // 2}\n" for i in range(20)]
    for name in ("meta", "audio"):
        (tmp_path / name).mkdir()
    header = "filename,fold,target,category,src_file\n"
    (tmp_path / "meta/esc50.csv").write_text(header + "".join(rows))
    for index in range(20):
        write_audio(tmp_path / f"audio/{index}.wav", murmur(0.1, seed=index))
    corpus, _ = check_audio(read_esc50(tmp_path))
    splits, unofficial = split(corpus.clips, 2)
    assert "in both training and test" in unofficial.warnings[0]
    assert check_splits(corpus, splits, 2).warnings == []


def warnings_about(folder):
    return check_audio(read_audio_folder(folder))[1].warnings


def test_the_same_audio_under_two_labels(tmp_path):
    write_audio(tmp_path / "cat/1.wav")
    write_audio(tmp_path / "dog/copy.wav")
    (warning,) = warnings_about(tmp_path)
    assert "copy.wav: the same audio has the labels 'cat', 'dog'" in warning


@pytest.mark.parametrize("name", ["angry,sad", "Angry+Sad", "angry_and_sad"])
def test_a_class_that_joins_two_others(tmp_path, name):
    for seed, label in enumerate(["angry", "sad", "rock & roll", name]):
        write_audio(tmp_path / label / "1.wav", murmur(0.1, seed=seed))
    (warning,) = warnings_about(tmp_path)
    assert repr(name) in warning and "--label_separator" in warning


def test_check_and_train_name_classes_that_the_model_cannot_hear(tmp_path):
    time = np.arange(19_200) / 96_000
    for label, pitch in {"bat": 30_000, "shrew": 9_000, "bird": 7_000}.items():
        for take in range(3):
            sound = 0.3 * np.sin(2 * np.pi * (pitch + take) * time) + 0.1 * murmur(0.2, 96_000)
            write_audio(tmp_path / f"data/{label}/{take}.wav", sound, 96_000)
    checked = run_cli("check", tmp_path / "data").succeeds().out
    arguments = ("--output_folder", tmp_path / "run", *TINY, "--debug")
    for text in (checked, run_cli("train", tmp_path / "data", *arguments).succeeds().err):
        assert "in 'bat', 'shrew', most of the energy is above 8 kHz" in text
