import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import check_audio, write_audio
from hypothesis import given
from hypothesis import strategies as st

from speechbrain_protos import InputError
from speechbrain_protos.corpora import Clip, read_audio_folder, table
from speechbrain_protos.corpora.splits import make_splits

CLEAN = """\
path,label,speaker,start,end,split
a/1.wav,NA,007,0.5,1.25,train
a/é $2.wav,007,ann,,,test
b/3.wav,None,ann,0,2,valid
"""
SEMICOLONS = CLEAN.replace(",", ";")
VARIANTS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace("0.5", "0,5").replace("1.25", "1,25"),
    "quoted decimal comma": CLEAN.replace("0.5", '"0,5"'),
    "Excel's hint": "sep=;\n" + SEMICOLONS,
    "header spelling": CLEAN.replace("path,label,speaker", " Path ,LABEL,Speaker ID"),
    "cell spelling": CLEAN.replace(",", " , ").replace("valid", "Dev").replace("ann", "Ann", 1),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
    "title": "My corpus, second try\nMade in May; by hand\n\n" + CLEAN,
    "title that says path": "Path, and other things\n" + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "Windows paths": CLEAN.replace("/", "\\"),
    "header again": CLEAN + CLEAN.splitlines()[0],
}


def read(folder, text, name="clips.csv", **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_audio_folder(folder / name, **options)


@pytest.mark.parametrize("text", [CLEAN, *VARIANTS.values()], ids=["clean", *VARIANTS])
def test_a_manifest_as_people_save_it(tmp_path, text):
    corpus = read(tmp_path, text)
    assert corpus.bad_rows == []
    assert [replace(clip, row="", columns={}) for clip in corpus.clips] == [
        Clip(tmp_path / "a/1.wav", "NA", 0.5, 1.25, "007", split="train"),
        Clip(tmp_path / "a/é $2.wav", "007", 0.0, None, "ann", split="test"),
        Clip(tmp_path / "b/3.wav", "None", 0.0, 2.0, "ann", split="valid"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (CLEAN.split("\n", 1)[1], "no header row"),
        (CLEAN.replace("label", "emotion"), "--label_column.*emotion"),
        (CLEAN.replace("speaker", "Label"), "more than one column called 'label'"),
        (CLEAN.replace("None", "na"), "'NA' and 'na' differ only in letter case"),
        (CLEAN.replace("NA", '"NA'), "row 2: check the quotation marks"),
        ("path,label\n", "lists no clips"),
    ],
)
def test_an_unusable_manifest_names_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_bad_rows_are_all_listed(tmp_path):
    rows = "c.wav,,x,,,train\nd.wav,NA,x,soon,,train\ne.wav,NA,x,,,tst\nf.wav,NA,x,0,5,1,5,test\n"
    first, second, third, fourth = read(tmp_path, CLEAN + rows).bad_rows
    assert first == "clips.csv, row 5: the label is empty"
    assert second == "clips.csv, row 6: in the column start, 'soon' is not a number"
    assert "row 7: split must be train, valid or test" in third
    assert "row 8: '5,test' lies past the last column" in fourth


def test_a_manifest_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(table.MAX_BYTES + 1)
    with pytest.raises(InputError, match="larger than 1 GB"):
        read_audio_folder(tmp_path / "huge.csv")


def test_speechbrains_manifests(tmp_path):
    write_audio(tmp_path / "audio/1.wav", rate=8_000)
    segment = {"file": "{data_root}/1.wav", "start": 800, "stop": 2_400}
    texts = {
        "a.csv": "ID,duration,wav,start,stop,spk_id,emo\nx,0.2,$data_root/1.wav,800,2400,s1,7\n",
        "a.json": json.dumps({"x": {"wav": segment, "spk_id": "s1", "emo": 7}}),
    }
    for name, text in texts.items():
        corpus = read(tmp_path, text, name, label_column="emo", data_root=tmp_path / "audio")
        (clip,) = check_audio(corpus)[0].clips
        assert (clip.label, clip.group, clip.start, clip.end) == ("7", "s1", 0.1, 0.3)
        assert read(tmp_path, text, name, label_column="spk_id").clips[0].group is None


PIECES = st.sampled_from(
    [
        *["path", "label", "wav", "fold", "start", "stop", "split", "1", "1e99", "a.wav"],
        *',;\t"\n\r\\{}[]:\0é ',
        "x" * 300,
    ]
)


@given(
    st.sampled_from(["", "path,label,fold,start\n", "wav;label;stop\n", '{"a": {"wav": ']),
    st.lists(PIECES, max_size=30).map("".join).map(str.encode) | st.binary(max_size=30),
    st.sampled_from(["any.csv", "any.json"]),
)
def test_any_input_gives_records_or_a_clear_error(tmp_path_factory, start, rest, name):
    try:
        corpus = read(tmp_path_factory.getbasetemp(), start.encode() + rest, name)
    except InputError as error:
        assert name in str(error)
    else:
        assert all(clip.label and clip.path.is_absolute() for clip in corpus.clips)
        usable, findings = check_audio(corpus)
        assert not usable.clips and findings.bad_clips  # none of these files exists


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 9)), min_size=1), st.integers(0, 9)
)
def test_splits_keep_groups_whole_and_every_class_in_training(rows, seed):
    clips = [Clip(Path(), label, group=str(g), digest=str(i)) for i, (label, g) in enumerate(rows)]
    splits = make_splits(clips, None, 0.2, 0.15, seed)
    assert sorted(splits.train + splits.valid + splits.test) == list(range(len(clips)))
    groups = [{clips[index].group for index in split} for split in splits]
    assert sum(map(len, groups)) == len(set().union(*groups))
    assert {clips[index].label for index in splits.train} == {label for label, _ in rows}


def test_splits_are_stratified_and_keep_copies_together():
    labels = "a" * 200 + "b" * 40
    clips = [Clip(Path(), label, digest=str(index // 2)) for index, label in enumerate(labels)]
    _, valid, test = make_splits(clips, None, 0.2, 0.25, seed=0)
    for split in (valid, test):
        assert Counter(labels[index] for index in split) == {"a": 40, "b": 8}
        assert all(index ^ 1 in split for index in split)
