"""Times are the container's, whatever is missing from its sound track."""

from fractions import Fraction

import av
import numpy as np
import pytest
from media import murmur

from speechbrain_protos.audio import Recording, duration, load_audio

RATE = 48_000


def write(path, container, codec, late=0.0, lost=(0, 0), shift=lambda time: 0):
    """Twelve seconds, with a burst at 1 s and at 10 s of the sound track."""
    sound = np.zeros(12 * RATE, np.float32)
    for second in (1, 10):
        sound[second * RATE :][: RATE // 10] = murmur(0.1, RATE)
    with av.open(path, "w", format=container) as output:
        track = output.add_stream(codec, rate=RATE, layout="stereo")
        if late:
            picture = output.add_stream("mpeg4", 25, width=32, height=32)
            for number in range(25 * round(late + 1)):
                black = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), format="rgb24")
                black.pts = number
                output.mux(picture.encode(black))
        frame = av.AudioFrame.from_ndarray(np.stack([sound, sound]), "fltp", "stereo")
        frame.sample_rate, frame.pts, frame.time_base = RATE, round(late * RATE), Fraction(1, RATE)
        for packet in [*track.encode(frame), *track.encode()]:
            if not lost[0] < (time := packet.pts * packet.time_base) < lost[1]:
                packet.pts = packet.dts = packet.pts + round(shift(time) / packet.time_base)
                output.mux(packet)
    return path


def onsets(samples):
    loud = np.flatnonzero(np.abs(samples) > 0.05) / 16_000
    return loud[np.diff(loud, prepend=-1) > 0.5].tolist()


@pytest.mark.parametrize(
    ("container", "codec", "late", "lost"),
    [
        ("mpegts", "aac", 0, (3, 6)),
        ("webm", "libopus", 0, (3, 6)),
        ("matroska", "flac", 0, (3, 3.4)),
        ("matroska", "libopus", 3, (0, 0)),
        ("matroska", "aac", 7, (9, 12)),
        ("mp4", "aac", 3, (0, 0)),
        ("mpegts", "aac", 3, (0, 0)),
    ],
)
def test_lost_packets_and_a_late_track_are_silence(tmp_path, container, codec, late, lost):
    path = write(tmp_path / "a", container, codec, late, lost)
    assert onsets(load_audio(path)) == pytest.approx([late + 1, late + 10], abs=0.04)
    assert duration(path) == pytest.approx(late + 12, abs=0.06)
    for start in (2.5, late + 5, late + 9):
        assert onsets(load_audio(path, start))[-1] == pytest.approx(late + 10 - start, abs=0.04)
    assert len(load_audio(path, channel=2)) == len(load_audio(path))


def test_a_damaged_stretch_of_flac_does_not_move_what_follows(tmp_path):
    path = write(tmp_path / "a", "flac", "flac", lost=(3, 6))
    assert onsets(load_audio(path)) == pytest.approx([1, 10], abs=0.01)
    assert onsets(load_audio(path, 8)) == pytest.approx([2], abs=0.01)


def test_a_clock_that_is_set_anew_adds_no_silence(tmp_path):
    path = write(tmp_path / "a", "mpegts", "aac", shift=lambda time: 9_000 * (time > 5))
    assert onsets(load_audio(path)) == pytest.approx([1, 10], abs=0.04)
    once = write(tmp_path / "b", "mpegts", "aac").read_bytes()
    (tmp_path / "b").write_bytes(once * 2)
    with Recording(tmp_path / "b") as joined:
        assert joined.count() / RATE == pytest.approx(24, abs=0.1)
