import numpy as np
import pytest
import torch
import torchaudio
from helpers import buzz, write_audio

from speechbrain_protos.audio import AudioError, find_audio, load_audio, read_windows


def tone(rate, seconds=1.0):
    return 0.4 * np.sin(2 * np.pi * 440 * np.arange(round(seconds * rate)) / rate)


@pytest.mark.parametrize(
    ("name", "rate"),
    [("a.wav", 8_000), ("a.FLAC", 96_000), ("a.ogg", 44_100), ("a.mp3", 48_000), ("a.wav", 44_101)],
)
def test_any_format_rate_and_channels_give_the_same_tone(tmp_path, name, rate):
    stereo = np.stack([1.5 * tone(rate), 0.5 * tone(rate)], axis=1)
    samples = load_audio(write_audio(tmp_path / name, stereo, rate))
    assert len(samples) == pytest.approx(16_000, abs=1)
    np.testing.assert_allclose(samples[500:4_000], tone(16_000)[500:4_000], atol=0.03)


def test_a_segment_is_resampled_as_torchaudio_does(tmp_path):
    samples = torch.tensor(buzz(150, 2, 44_100), dtype=torch.float32)
    path = write_audio(tmp_path / "a.wav", samples, 44_100, subtype="FLOAT")
    expected = torchaudio.functional.resample(samples[22_050:66_150], 44_100, 16_000)
    torch.testing.assert_close(load_audio(path, 0.5, 1.5), expected, atol=1e-4, rtol=0)


def test_windows_cover_the_recording_and_the_last_is_full(tmp_path):
    path = write_audio(tmp_path / "a.wav", buzz(150, 2.5))
    windows = list(read_windows(path, 1.0))
    assert [(start, end) for start, end, _ in windows] == [(0, 1), (1, 2), (1.5, 2.5)]
    assert torch.equal(windows[-1][2], load_audio(path, 1.5))


def test_an_absurd_sample_rate_is_refused(tmp_path):
    with pytest.raises(AudioError, match="2000000 Hz"):
        load_audio(write_audio(tmp_path / "a.wav", np.zeros(10), 2_000_000))


def test_finding_audio_passes_over_debris_and_link_loops(tmp_path):
    wanted = ["a/deep/é $x.WAV", "b.ogg"]
    for name in [*wanted, "a/._c.wav", ".git/d.wav", "__MACOSX/a/e.wav", "notes.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/up").symlink_to(tmp_path)
    assert find_audio(tmp_path) == [tmp_path / name for name in wanted]
