"""One rule for numbers, blanks, letter case and times, whatever the kind of table."""

import numpy as np
import pytest
from helpers import room, run_cli, write_audio

from speechbrain_protos import InputError
from speechbrain_protos.corpora import read_audio_folder
from speechbrain_protos.corpora.spans import read_events
from speechbrain_protos.data.negatives import read_negatives, stretches_of
from speechbrain_protos.factors.layout import Layout

READERS = {
    "manifest": lambda path: read_audio_folder(path).accepted_clips(),
    "events": lambda path: [clip for clips in read_events(path).values() for clip in clips],
    "negatives": lambda path: stretches_of(read_negatives(path), [], skip_bad=False),
}


@pytest.fixture
def table(tmp_path):
    write_audio(tmp_path / "a.wav", room(10))

    def write(header, *rows):
        lines = [f"path;{header};label", *(f"a.wav;{row};yes" for row in rows)]
        (tmp_path / "t.csv").write_text("\n".join(lines))
        return tmp_path / "t.csv"

    return write


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("start_ms;end_ms", "7100;7900"),
        ("Onset (ms);Offset (ms)", "7 100;7 900"),
        ("start;duration_ms", "7,1;800"),
        ("start;end", "0:07.1;00:00:07,9"),
        ("start;end", "7,100;7,9"),
        ("start;end;recorded_time;t0", "7.1;7.9;2021-05-03 10:00;4"),
    ],
)
def test_times_are_read(table, reader, header, row):
    (clip,) = READERS[reader](table(header, row))
    assert (clip.start, clip.end) == pytest.approx((7.1, 7.9))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("from;to", "7.1;7.9", "'from' looks like a time"),
        ("t0;t1", "7.1;7.9", "'t0' looks like a time"),
        ("StartSample;EndSample", "7100;7900", "'startsample' looks like a time"),
        ("start (min);end (min)", "0.1;0.12", "looks like a time"),
        ("start_time;end_time", "7.1 s;7.9 s", "looks like a time"),
        ("start;stop", "7;8", "'stop' looks like a time"),
        ("time", "7.1", "'time' looks like a time"),
        ("start;end", ";7.9", "row 2: its start is empty"),
        ("start_ms;end_ms", "7.100;7.900", "'7.100' could be 7100 or 7.1"),
        ("start;end", "NA;7.9", "row 2: its start is empty"),
        ("start;end", "7,100;7,900", "row 2: in the column start, '7,100' could be 7100 or 7.1"),
    ],
)
def test_unclear_times_stop_every_reader(table, reader, header, row, cause):
    with pytest.raises(InputError, match=cause):
        READERS[reader](table(header, row))


@pytest.mark.parametrize("reader", ["events", "negatives"])
@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("von;bis", "7.1;7.9", "needs its times|'von' and 'bis' look like times"),
        ("start;end", "1.1;1900", "row 2.* lasts 10 s, so it has no span from 1.1 to 1900 s"),
        ("start;end", "20;21", "row 2.* no span from 20 to 21 s"),
        ("start;end", "3;", "row 2.*(needs its times|needs an end)"),
        ("start;end", "3;2", "row 2.* no span from 3 to 2 s"),
    ],
)
def test_a_span_lies_in_its_recording(table, reader, header, row, cause):
    with pytest.raises(InputError, match=cause):
        READERS[reader](table(header, row))


def test_dates_and_other_quantities_are_no_times(table):
    path = table("start_date;timestamp;reaction_time;signal_to_noise", "2021-05-03;1620000000;1;9")
    assert [(clip.start, clip.end) for clip in READERS["manifest"](path)] == [(0, None)]


def test_an_event_is_given_once(table):
    with pytest.raises(InputError, match=r"row 3 gives an event a second time, after t.csv, row 2"):
        read_events(table("start;end", "1;2", "1.0;2.0"))


@pytest.mark.parametrize("corrected", ["", "1\t2\tno\n"])
def test_a_stale_table_beside_a_corrected_label_file(table, tmp_path, corrected):
    table("start;end", "1;2").rename(tmp_path / "a.csv")
    (tmp_path / "a.txt").write_text("1\t2\tyes\n")
    assert len(read_events(tmp_path)[tmp_path / "a.wav"]) == 1
    (tmp_path / "a.txt").write_text(corrected)
    with pytest.raises(InputError, match=r"several files, 'a.csv', 'a.txt'"):
        read_events(tmp_path)


@pytest.mark.parametrize("times", ["1.0,1,2", "1,0.5,1.5", "200,0,200", "1.5,1000,2500"])
def test_speechbrains_start_and_stop_in_another_unit(tmp_path, times):
    write_audio(tmp_path / "a.wav", room(3))
    (tmp_path / "m.csv").write_text(f"wav,duration,start,stop,label\na.wav,{times},yes\n")
    assert "row 2: start and stop count samples" in run_cli("check", tmp_path / "m.csv").fails().out


def column(tmp_path, *cells):
    rows = [f"{label};{cell}" for label, cell in zip("abcd", cells, strict=True)]
    (tmp_path / "layout.csv").write_text("\n".join(["label;x", *rows]), encoding="utf-8")
    (factor,) = Layout(tmp_path / "layout.csv").factors(list("abcd"))
    return list(factor.by_class.values())


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0.5", "1,200", "2,500.5", "1 000"], [0.5, 1200, 2500.5, 1000]),
        (["0,5", "1,200", "2.500,5", "3"], [0.5, 1.2, 2500.5, 3]),
        (["0.8", "–0.6", "−0.2", "-1"], [0.8, -0.6, -0.2, -1]),
        (["1", "2", "#N/A", "none"], [1, 2, None, None]),
        (["x", "x", "NA", "-"], ["x", "x", None, None]),
        (["none", "None", "é", "E\u0301"], ["none", "none", "é", "é"]),
    ],
)
def test_a_layouts_cells(tmp_path, cells, expected):
    assert column(tmp_path, *cells) == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["800", "1,200", "2,500", "950"], "row 3: in the column x, '1,200' could be 1200 or 1.2"),
        (["800", "1.200", "2.500", "950"], "'1.200' could be 1200 or 1.2"),
        (["0.8", "(0.6)", "0.2-", ""], "put any minus sign first"),
        (["80%", "20 %", "5%", "1%"], "leave the unit out"),
        (["100 Hz", "1.2 kHz", "", "9Hz"], "leave the unit out"),
        (["1", "#N/A", "#N/A", "#N/A"], "has only one value"),
        (["check again", "", "", ""], "only one member"),
    ],
)
def test_a_layouts_unclear_cells(tmp_path, cells, cause):
    with pytest.raises(InputError, match=cause):
        column(tmp_path, *cells)


def test_an_empty_label_file_counts_in_a_tree_of_recordings(tmp_path):
    for site, labels in {"north": "1\t2\tyes\n", "south": ""}.items():
        write_audio(tmp_path / site / "a.wav", room(3))
        (tmp_path / site / "a.txt").write_text(labels)
    assert {p.parent.name: len(e) for p, e in read_events(tmp_path).items()} == {
        "north": 1,
        "south": 0,
    }


def test_a_layouts_notes_are_no_groups(tmp_path):
    (tmp_path / "layout.csv").write_text("label,x,Remarks\na,0,checked\nb,1,checked\n")
    with pytest.raises(InputError, match="would make 'checked' a group"):
        Layout(tmp_path / "layout.csv").factors(["a", "b"])


def test_a_speaker_who_is_typed_in_several_ways_is_one(table):
    path = table("speaker", "Zoé", "zoe\u0301", "ZOÉ.", "ｚｏé", "Zoe")
    assert [clip.group for clip in READERS["manifest"](path)] == ["zoé"] * 4 + ["zoe"]


def test_cells_under_an_empty_header_are_named_unless_they_are_an_index(tmp_path):
    (tmp_path / "layout.csv").write_text(",label,x,\n0,a,0,\n1,b,1,\n")
    assert Layout(tmp_path / "layout.csv").columns == {"x": {"a": 0, "b": 1}}
    (tmp_path / "layout.csv").write_text("label,x,\na,0,8\nb,1,2\n")
    with pytest.raises(InputError, match="row 2 has a cell, '8', under no column's name"):
        Layout(tmp_path / "layout.csv")


@pytest.mark.parametrize(("pitches", "warned"), [((12e3, 15e3), True), ((300, 5e3), False)])
def test_classes_that_differ_above_8_khz_under_a_rumble(tmp_path, pitches, warned):
    time, draw = np.arange(12_000) / 48_000, np.random.default_rng(0)
    for pitch in pitches:
        for n in range(4):
            tones = 0.5 * np.sin(2 * np.pi * (60 + n) * time) + 0.02 * np.sin(
                2 * np.pi * pitch * time
            )
            hiss = 0.003 * draw.normal(size=len(time))
            write_audio(tmp_path / f"{pitch}/{n}.wav", tones + hiss, 48_000)
    assert ("above 8 kHz" in run_cli("check", tmp_path).out) == warned
