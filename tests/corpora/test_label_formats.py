"""The other tools' text formats: as people save them, and damaged at random."""

import math

import pytest
from helpers import check_audio, write_audio
from hypothesis import given
from hypothesis import strategies as st
from media import murmur

from speechbrain_protos import InputError
from speechbrain_protos.corpora import read_audio_folder

KALDI = {
    "wav.scp": "r a.wav\n",
    "segments": "u1 r 0.25 0.5\nu2 r 0.5 0.75\n",
    "utt2label": "u1 café\nu2 dog\n",
}
FORMATS = {
    "a.txt": "0.25\t0.5\tcafé\n0.5\t0.75\tdog\n",
    "a.selections.txt": "Selection\tBegin Time (s)\tEnd Time (s)\tBegin File\tFile Offset (s)\t"
    "Annotation\n1\t0.25\t0.5\ta.wav\t0.25\tcafé\n2\t0.5\t0.75\ta.wav\t0.5\tdog\n",
    "metadata.csv": "file_name,label,start,end\na.wav,café,0.25,0.5\na.wav,dog,0.5,0.75\n",
    "validated.tsv": "client_id\tpath\tlabel\tstart\tend\n"
    "x\ta.wav\tcafé\t0.25\t0.5\ny\ta.wav\tdog\t0.5\t0.75\n",
    "nemo.json": '{"audio_filepath": "a.wav", "label": "café", "offset": 0.25, "duration": 0.25}\n'
    '{"audio_filepath": "a.wav", "label": "dog", "offset": 0.5, "duration": 0.25}\n',
    **KALDI,
}
HABITS = {
    "clean": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "empty lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n").rstrip("\n"),
    "decomposed accents": lambda text: text.replace("é", "e\u0301"),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {name: tmp_path_factory.mktemp("labels") for name in FORMATS}
    for name, folder in made.items():
        write_audio(folder / "a.wav", murmur(1))
        for other in KALDI if name in KALDI else ():
            (folder / other).write_text(KALDI[other], encoding="utf-8")
    return made


def read(folders, name, data):
    (folders[name] / name).write_bytes(data)
    return read_audio_folder(folders[name])


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_as_people_save_it(folders, name):
    for habit, change in HABITS.items():
        corpus = read(folders, name, change(FORMATS[name]).encode())
        found = [(clip.path.name, clip.start, clip.end, clip.label) for clip in corpus.clips]
        assert found == [("a.wav", 0.25, 0.5, "café"), ("a.wav", 0.5, 0.75, "dog")], habit
        assert not corpus.bad_rows and not corpus.warnings, habit


@pytest.mark.parametrize("name", FORMATS)
def test_another_encoding_is_named(folders, name):
    try:
        (message,) = read(folders, name, FORMATS[name].encode("utf-16")).bad_rows
    except InputError as error:
        message = str(error)
    assert f"{name} is not UTF-8" in message


PIECES = [*',;\t"\n\r\\/{}[]:|\0é -.', "", "1e99", "nan", "-1", "null", "..", "a.wav", "x" * 300]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(PIECES)), min_size=1, max_size=4
)


@pytest.mark.parametrize("name", FORMATS)
@given(edits=EDITS)
def test_any_damage_gives_records_or_a_clear_error(folders, name, edits):
    text = FORMATS[name]
    for place, length, piece in edits:
        cut = round(place * len(text))
        text = text[:cut] + piece + text[cut + length :]
    try:
        corpus = read(folders, name, text.encode())
    except InputError as error:
        assert folders[name].name in str(error)
        return
    usable, findings = check_audio(corpus)
    assert len(usable.clips) + len(findings.bad_clips) == len(corpus.clips) + len(corpus.bad_rows)
    assert usable.clips or findings.bad_clips or findings.warnings or corpus.reviewed
    for clip in usable.clips:
        assert clip.label and clip.path == folders[name] / "a.wav"
        assert math.isclose(min(clip.end or 1, 1) - clip.start, clip.seconds, abs_tol=1e-4)
