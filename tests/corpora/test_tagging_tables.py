"""The tables of annotation tools and tagging corpora give the same labels as a plain manifest."""

import csv
import json

import pytest
from helpers import write_audio

from speechbrain_protos import InputError
from speechbrain_protos.corpora import read_audio_folder
from speechbrain_protos.corpora.cells import is_number
from speechbrain_protos.corpora.spans import read_events

CLASSES = ["dog", "rain", "wind"]
LABELS = [["dog"], ["rain"], ["dog", "wind"], ["wind"], ["dog", "rain"], ["rain"]] * 2
SPANS = {
    "0.wav": [(0.0, 0.3, "dog"), (0.1, 0.4, "rain")],
    "1.wav": [(0.1, 0.2, "dog")],
    "2.wav": [],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagged")
    for number in range(len(LABELS)):
        write_audio(folder / f"{number}.wav")
    return folder


def table(folder, header, rows, separator=","):
    with (folder / "table.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([header, *rows])
    return folder / "table.csv"


def with_cells(folder, cells):
    return table(folder, ["path", "label"], [(f"{n}.wav", cell) for n, cell in enumerate(cells)])


def assert_read(path):
    clips = read_audio_folder(path).accepted_clips()
    assert [(c.path.name, list(c.classes)) for c in clips] == [
        (f"{number}.wav", labels) for number, labels in enumerate(LABELS)
    ]


@pytest.mark.parametrize(
    "write",
    [
        "；".join,
        json.dumps,
        lambda labels: f"[{', '.join(labels)}]",
        lambda labels: f"[{', '.join(f'np.str_({label!r})' for label in labels)}]",
        lambda labels: f"c({json.dumps(labels)[1:-1]})",
        lambda labels: str(set(labels)),
        lambda labels: str({name: int(name in labels) for name in CLASSES}),
        lambda labels: json.dumps({"choices": labels}) if labels[1:] else labels[0],
    ],
)
def test_lists_and_objects_in_a_cell(folder, write):
    assert_read(with_cells(folder, map(write, LABELS)))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["[1, 0, 1]", "[0, 1, 0]"], "the classes have no names"),
        (["[1. 0. 1.]", "[0. 1. 0.]"], "the classes have no names"),
        (["[0.9, 0.1]", "[0.2, 0.8]"], "the classes have no names"),
        (["1;0", "0;1"], "the classes have no names"),
        (["dog", '{"name": "dog", "by": "ann"}'], "row 3.*no class's name"),
        (["dog", "['dog', 'rain"], "row 3.*no class's name"),
        (["dog", "[['dog'], ['rain']]"], "row 3.*no class's name"),
        (["dog", "rain"] * 3 + ["dog|rain"] + [""] * 4, "row 8.*4 empty labels"),
        (["dog", "a" * 200_000], "row 3: a cell has over 131,072 characters"),
    ],
    ids=range(9),
)
def test_what_names_no_class_is_refused(folder, cells, message):
    with pytest.raises(InputError, match=message):
        read_audio_folder(with_cells(folder, cells))


def test_an_empty_list_is_no_class(folder):
    clips = read_audio_folder(with_cells(folder, ["('a',)", "()", "('b',)"])).clips
    assert [clip.classes for clip in clips] == [("a",), (), ("b",)]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("marks", [("0", "1"), ("FALSE", "TRUE"), ("", "x"), ("0,0", "1.0E+00")])
def test_a_column_for_each_class(folder, marks, separator):
    rows = [
        [f"{n}.wav", n % 2, *(marks[name in labels] for name in CLASSES)]
        for n, labels in enumerate(LABELS)
    ]
    assert_read(path := table(folder, ["File name", "fold", *CLASSES], rows, separator))
    assert read_audio_folder(path).clips[1].fold == 1
    rows[4][3] = "maybe"
    with pytest.raises(InputError, match="row 6: the class 'rain' has 'maybe'"):
        read_audio_folder(table(folder, ["path", "fold", *CLASSES], rows, separator))


def test_a_header_of_527_classes(folder):
    names = [f"Sound number {n}, of some kind" for n in range(527)]
    rows = [[f"{n}.wav", *(int(c in (n, 526)) for c in range(527))] for n in range(3)]
    clips = read_audio_folder(table(folder, ["path", *names], rows)).clips
    assert set(clips[2].classes) == {names[2], names[526]}


def test_birdclef_fsd50k_and_ast(folder):
    rows = [(labels[0], labels[1:], f"{n}.wav") for n, labels in enumerate(LABELS)]
    assert_read(path := table(folder, ["primary_label", "secondary_labels", "filename"], rows))
    assert read_audio_folder(path, "primary_label").clips[2].classes == ("dog", "wind")
    rows = [(n, ",".join(labels), "/m/01,/m/02") for n, labels in enumerate(LABELS)]
    assert_read(table(folder, ["fname", "labels", "mids"], rows))
    entries = [{"wav": f"{n}.wav", "labels": ",".join(labels)} for n, labels in enumerate(LABELS)]
    (folder / "ast.json").write_text(json.dumps({"data": entries}))
    assert_read(folder / "ast.json")


def test_label_studios_whole_export_of_uploaded_files(folder):
    tasks = [
        {
            "data": {"audio": f"/data/upload/1/0a1b2c3d-{n}.wav"},
            "annotations": [{"result": [{"value": {"choices": labels}}]}],
        }
        for n, labels in enumerate(LABELS)
    ]
    (folder / "tasks.json").write_text(json.dumps(tasks))
    assert_read(folder / "tasks.json")


def desed(folder):
    rows = [(name, *span) for name, spans in SPANS.items() for span in spans or [("", "", "")]]
    return table(folder, ["filename", "onset", "offset", "event_label"], rows, "\t")


def label_studio(folder):
    regions = {
        name: [{"start": start, "end": end, "labels": [label]} for start, end, label in spans]
        for name, spans in SPANS.items()
    }
    rows = [(name, json.dumps(found) if found else "") for name, found in regions.items()]
    return table(folder, ["audio", "label"], rows)


@pytest.mark.parametrize("write", [desed, label_studio])
def test_spans_that_overlap_and_a_recording_with_none(folder, write):
    clips = read_audio_folder(write(folder)).accepted_clips()
    assert [clip.label for clip in clips] == ["dog;rain", "dog;rain", "dog"]
    events = read_events(write(folder))
    assert {p.name: [(c.start, c.end, c.label) for c in events[p]] for p in events} == SPANS


def test_a_long_run_of_digits_is_told_from_a_number():
    """A pattern that backtracks would take hours on this."""
    assert not is_number("1" * 1_000_000 + "x")
