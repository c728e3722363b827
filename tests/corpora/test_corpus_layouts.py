"""Data sets as other tools lay them out."""

import json

import pytest
from helpers import check_audio, run_cli, write_audio
from media import encode, murmur

from speechbrain_protos import InputError
from speechbrain_protos.corpora import read_audio_folder
from speechbrain_protos.corpora.splits import make_splits


def lay_out(folder, *recordings, seconds=0.1, **texts):
    for seed, name in enumerate(recordings):
        write_audio(folder / name, murmur(seconds, seed=seed))
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def checked(path, **options):
    corpus, findings = check_audio(read_audio_folder(path, **options))
    assert findings.bad_clips == []
    return corpus.clips, findings.warnings


def fields(clips, *names):
    return [tuple(getattr(clip, name) for name in names) for clip in clips]


def json_lines(*entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


@pytest.mark.parametrize(
    "names",
    [("train", "val", "test"), ("Training", "dev", "eval"), ("train_set", "eval", "Testing")],
)
def test_split_folders(tmp_path, names):
    lay_out(tmp_path, *(f"{name}/{label}/1.wav" for name in names for label in ("cat", "dog")))
    clips, warnings = checked(tmp_path)
    assert {(c.path.parts[-3], c.split) for c in clips} == {
        *zip(names, ("train", "valid", "test"), strict=True)
    }
    assert [clip.label for clip in clips] == ["cat", "dog"] * 3 and not warnings


def test_a_class_may_be_called_train(tmp_path):
    clips, _ = checked(lay_out(tmp_path, "bus/1.wav", "train/1.wav"))
    assert fields(clips, "label", "split") == [("bus", None), ("train", None)]


def test_numbers_beside_the_recordings_leave_class_folders_as_they_are(tmp_path):
    texts = dict.fromkeys(["ill/1.txt", "well/1.txt"], "0.0\t0.05\t0\t1\n")
    clips, (warning,) = checked(lay_out(tmp_path, "ill/1.wav", "well/1.wav", **texts))
    assert fields(clips, "label", "end") == [("ill", None), ("well", None)]
    assert "are not used: '1.txt'" in warning


def test_a_class_of_videos_is_read_and_one_with_no_audio_is_named(tmp_path):
    lay_out(tmp_path, "cat/1.wav", **{"fox/notes.txt": "to do"})
    encode(tmp_path / "dog/1.mp4", murmur(0.5), 16_000, "mp4", "aac", video=True)
    clips, (warning,) = checked(tmp_path)
    assert fields(clips, "label", "seconds") == [("cat", 0.1), ("dog", 0.5)]
    assert "hold no audio" in warning and "'fox'" in warning


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["fold1/1.wav", "fold2/1.wav"], "look like folds"),
        (["cat/train/1.wav", "dog/test/1.wav"], "look like splits"),
    ],
)
def test_folders_that_may_not_be_classes(tmp_path, names, cause):
    assert cause in checked(lay_out(tmp_path, *names))[1][0]


METADATA = {
    "metadata.csv": "file_name,label\na.wav,cat\nb.wav,dog\n",
    "metadata.tsv": "file_name\tlabel\na.wav\tcat\nb.wav\tdog\n",
    "metadata.jsonl": json_lines(
        {"file_name": "a.wav", "label": "cat"}, {"file_name": "b.wav", "label": "dog"}
    ),
}


@pytest.mark.parametrize("name", METADATA)
def test_hugging_faces_audiofolder(tmp_path, name):
    for split in ("test", "train"):
        lay_out(tmp_path / "data" / split, "a.wav", "b.wav", **{name: METADATA[name]})
    clips, warnings = checked(lay_out(tmp_path, "data/train/unlisted.wav"))
    expected = [(label, split) for split in ("test", "train") for label in ("cat", "dog")]
    assert fields(clips, "label", "split") == expected
    assert "unlisted.wav" in warnings[0]


def test_common_voice_keeps_its_quotation_marks_and_speakers(tmp_path):
    sentences = ['"Hello, he said.', 'She said "no".', '"Yes," and "no"', 'It ends."']
    rows = [f"c{i // 2}\t{i}.wav\t{sentences[i % 4]}\t{'ab'[i % 2]}\n" for i in range(20)]
    table = "client_id\tpath\tsentence\taccents\n" + "".join(rows)
    lay_out(tmp_path, *(f"clips/{i}.wav" for i in range(20)), **{"validated.tsv": table})
    for path in (tmp_path, tmp_path / "validated.tsv"):
        clips, _ = checked(path, label_column="accents")
        assert [clip.columns["sentence"] for clip in clips] == sentences * 5
    splits = make_splits(clips, None, 0.2, 0.15, 0)
    assert [len({clips[index].group for index in split}) for split in splits] == [7, 1, 2]


def test_nemos_manifests(tmp_path):
    entries = [
        {"audio_filepath": "a.wav", "label": "cat", "offset": 0.5, "duration": 1},
        {"audio_filepath": "a.wav", "label": "dog", "offset": 0, "duration": 0.5},
        {"audio_filepath": "b.wav", "label": "dog", "duration": 2.01},
        {"audio_filepath": "c.wav", "label": "dog", "offset": 1.5, "duration": None},
    ]
    manifest = {"train_manifest.json": json_lines(*entries)}
    clips, _ = checked(lay_out(tmp_path, "a.wav", "b.wav", "c.wav", seconds=2, **manifest))
    assert fields(clips, "start", "seconds") == [(0.5, 1), (0, 0.5), (0, 2), (1.5, 0.5)]


def test_a_kaldi_folder(tmp_path):
    files = {
        "wav.scp": "r1 audio/one take.wav\n",
        "segments": "u1 r1 0.0 0.5\nu2 r1 1.5 -1\n",
        "utt2spk": "u1 ann\nu2 bob\n",
        "utt2lang": "u1 de\nu2 fr\n",
        "spk2gender": "ann f\nbob m\n",
    }
    folder = lay_out(tmp_path / "data/train", **files)
    lay_out(tmp_path, "audio/one take.wav", seconds=2)
    assert fields(checked(tmp_path / "data")[0], "label", "group", "start", "end", "split") == [
        ("de", "ann", 0, 0.5, "train"),
        ("fr", "bob", 1.5, None, "train"),
    ]
    assert read_audio_folder(folder, "gender").labels == ["f", "m"]
    by_speaker = read_audio_folder(folder / "wav.scp", "speaker").clips
    assert fields(by_speaker, "label", "group") == [("ann", None), ("bob", None)]


def test_a_command_in_wav_scp_is_refused_by_name(tmp_path):
    scp = f"u1 a.wav\nu2 touch {tmp_path}/ran |\n"
    lay_out(tmp_path, "a.wav", **{"wav.scp": scp, "utt2label": "u1 cat\nu2 dog\n"})
    assert "'u2' is a command" in run_cli("check", tmp_path).fails().out
    assert not (tmp_path / "ran").exists()


SPANS = [(1.25 * i, 1.25 * i + 1, "angry" if i < 3 else "very sad") for i in range(6)]
RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"


def spans(header, row):
    return header + "".join(row.format(*span, n=n) for n, span in enumerate(SPANS, start=1))


def selections(header, cells, views=("Spectrogram 1",)):
    row = "".join(f"{{n}}\t{view}\t1\t{{0}}\t{{1}}\t0\t8000\t{cells}\n" for view in views)
    return spans(f"{RAVEN}\t{header}\n", row)


TIMED = {
    "field.txt": spans("", "{0:.6f}\t{1:.6f}\t{2}\n"),
    "field_labels.txt": spans("Labels of 3 May\n\n", "{0:e}\t{1:e}\t{2}\n"),
    "field.wav.txt": spans("", "{0}\t{1}\t{2}\n\\\t80.0\t7000.0\n"),
    "field.Table.1.selections.txt": selections("Species", "{2}"),
    "views.txt": selections("Begin File\tAnnotation", "field.wav\t{2}", ["Waveform 1", "Slice 1"]),
    "field.selections.txt": selections(
        "Begin Path\tFile Offset (s)\tAnnotation\tProbability", "C:\\old\\field.wav\t{0}\t{2}\t0.9"
    ),
    "detected.csv": spans("path,start,end,label,probability\n", "old/field.wav,{0},{1},{2},0.9\n"),
    "onsets.csv": spans("path,label,onset,offset\n", "field.wav,{2},{0},{1}\n"),
    "events.csv": spans("File name,Class,Start time (s),End time (s)\n", "field.wav,{2},{0},{1}\n"),
    "offsets.csv": spans("path,label,offset,duration\n", "field.wav,{2},{0},1\n"),
}


@pytest.mark.parametrize("name", TIMED)
def test_timed_labels_in_every_form(tmp_path, name):
    lay_out(tmp_path, "field.wav", seconds=8, **{name: TIMED[name]})
    for path in (tmp_path, tmp_path / name):
        clips, warnings = checked(path)
        assert fields(clips, "start", "end", "label") == SPANS
        assert {clip.seconds for clip in clips} == {1} and not warnings


@pytest.mark.parametrize("name", ["field.txt", "field.selections.txt"])
def test_label_files_apart_from_their_recordings(tmp_path, name):
    nothing_found = {name.replace("field", "quiet"): TIMED[name].partition("\n1\t")[0]}
    lay_out(tmp_path / "labels", **{name: TIMED[name]}, **nothing_found if "sel" in name else {})
    lay_out(tmp_path / "audio", "field.wav", "quiet.wav", seconds=8)
    clips, _ = checked(tmp_path / "labels", data_root=tmp_path / "audio")
    assert fields(clips, "start", "end", "label") == SPANS


def test_a_raven_table_over_several_files(tmp_path):
    header = "Begin Time (s)\tEnd Time (s)\tBegin File\tAnnotation\tFile Offset (s)\n"
    text = header + "1\t2\ta.wav\tcat\t1\n2.5\t3\tb.wav\tdog\t0.5\n"
    clips, _ = checked(lay_out(tmp_path, "a.wav", "b.wav", seconds=2, **{"all.txt": text}))
    assert fields(clips, "start", "end") == [(1, 2), (0.5, 1)]
    lay_out(tmp_path, **{"all.txt": text.replace("File Offset (s)", "Notes")})
    with pytest.raises(InputError, match="add the measurement 'File Offset"):
        read_audio_folder(tmp_path / "all.txt")


def test_urbansound8ks_times_refer_to_the_uncut_source(tmp_path):
    table = "slice_file_name,fsID,start,end,salience,fold,classID,class\n"
    table += "7-3-0-0.wav,7,0,0.1,1,1,3,dog_bark\n8-2-0-1.wav,8,58.5,58.6,1,2,2,siren\n"
    names = ["audio/fold1/7-3-0-0.wav", "audio/fold2/8-2-0-1.wav"]
    lay_out(tmp_path, *names, **{"metadata/UrbanSound8K.csv": table})
    clips, _ = checked(tmp_path / "metadata/UrbanSound8K.csv")
    assert fields(clips, "label", "group", "fold", "start", "end") == [
        ("dog_bark", "7", 1, 0, None),
        ("siren", "8", 2, 0, None),
    ]


def test_check_says_which_column_it_took_and_names_the_lookalikes(tmp_path):
    table = "fname,category,patient,year,subset\na.wav,cat,1,0,train\nb.wav,dog,2,0,test\n"
    out = run_cli("check", lay_out(tmp_path, "a.wav", "b.wav", **{"m.csv": table})).out
    assert "path from 'fname', label from 'category', split from 'subset'" in out
    assert "'patient' looks like a speaker" in out


def test_a_table_in_our_own_terms_is_split_by_the_other_usual_columns_too(tmp_path):
    table = "path,label,talker,subset,kfold,src_file\na.wav,cat,ann,train,1,x\n"
    clips, warnings = checked(lay_out(tmp_path, "a.wav", **{"m.csv": table}))
    assert fields(clips, "group", "split", "fold") == [("ann", "train", 1)] and not warnings
