"""Splits that keep copies together, and are balanced on the speakers' attributes."""

from pathlib import Path

import numpy as np
from helpers import write_audio

from speechbrain_protos.config.settings import DataSettings
from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.attributes import speaker_attributes
from speechbrain_protos.corpora.leaks import leaks, speakers_in
from speechbrain_protos.corpora.splits import copies_to_keep_together, make_splits, with_folds
from speechbrain_protos.data.dataset import Data


def actors():
    return [
        Clip(
            Path("1.wav"),
            "ab"[take % 2],
            group=f"actor{actor}",
            digest=f"{actor} {take}",
            columns={"speaker": f"actor{actor}", "sex": "FM"[actor % 2], "take": str(take)},
        )
        for actor in range(12)
        for take in range(4)
    ]


def sexes(clips):
    return {clip.columns["sex"] for clip in clips}


def test_every_split_has_both_sexes():
    clips, one_sided = actors(), 0
    assert list(speaker_attributes(clips)) == ["sex"]
    balanced = list(speaker_attributes(clips).values())
    for seed in range(10):
        splits = make_splits(clips, None, 0.2, 0.2, seed, balanced=balanced)
        assert all(sexes(clips[i] for i in part) == {"F", "M"} for part in splits)
        assert sorted(s["sex"] for s in speakers_in(clips, splits.test).values()) == ["F", "M"]
        folded = with_folds(clips, 6, seed, balanced=balanced)
        assert all(sexes(c for c in folded if c.fold == n) == {"F", "M"} for n in range(1, 7))
        one_sided += len(sexes(clips[i] for i in make_splits(clips, None, 0.2, 0, seed).test)) == 1
    assert one_sided


def test_a_class_that_is_all_copies_can_still_be_split():
    clips = [Clip(Path("1.wav"), label, digest=str(n)) for n, label in enumerate("aaabbb")]
    assert copies_to_keep_together(clips, [(0, 1), (1, 2), (3, 4)]) == [(3, 4)]


def test_copies_in_another_format_stay_on_one_side(tmp_path):
    draw = np.random.default_rng(0)
    for number in range(24):
        sound = draw.normal(0, 0.1, 4_000) * draw.random(8).repeat(500)
        write_audio(tmp_path / f"{'ab'[number % 2]}/{number}.wav", sound)
        write_audio(tmp_path / f"{'ab'[number % 2]}/{number}.flac", sound / 2)
    for folds in (None, 3):
        settings = DataSettings(data_folder=tmp_path, num_folds=folds)
        data = Data(settings, progress=False, cached=False)
        splits, found = data.inspect()
        assert sum(len({data.clips[i].path.stem for i in part}) for part in splits) == 24
        assert not found.leaks

    careless = make_splits(data.clips, None, 0.5, 0, 0)
    trained = {data.clips[index].path.stem for index in careless.train}
    twins = sum(data.clips[index].path.stem in trained for index in careless.test)
    summary, details = leaks(data.clips, careless, data.copies)
    assert summary == [f"the test split shares {twins} recordings with training"]
    assert len(details) == twins
