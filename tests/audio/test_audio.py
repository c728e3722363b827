import io
import tracemalloc

import av
import numpy as np
import pytest
import soundfile
import torch
import torchaudio
from helpers import buzz, write_audio
from media import encode, murmur
from numpy.linalg import norm

from speechbrain_protos.audio import (
    AudioError,
    Recording,
    duration,
    find_audio,
    is_longer_than,
    load_audio,
    read_blocks,
    read_windows,
    resample,
)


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
    np.testing.assert_allclose(load_audio(path, 0.5, 1.5), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("rate", [1_000, 8_000, 11_025, 16_010, 22_050, 44_100, 48_000, 384_000])
@pytest.mark.parametrize("length", [1, 37, 20_001])
def test_the_resampler_is_torchaudios(rate, length):
    samples = np.random.default_rng(0).uniform(-1, 1, length)
    expected = torchaudio.functional.resample(torch.tensor(samples), rate, 16_000)
    np.testing.assert_allclose(resample(samples.astype(np.float32), rate), expected, atol=2e-6)


@pytest.mark.parametrize("rate", [16_010, 44_101])
def test_times_do_not_drift_at_an_odd_rate(tmp_path, rate):
    samples = np.zeros(60 * rate)
    samples[59 * rate] = 0.9
    blocks = read_blocks(write_audio(tmp_path / "a.wav", samples, rate))
    assert np.concatenate(list(blocks)).argmax() == 59 * 16_000


def test_windows_cover_the_recording_and_the_last_is_full(tmp_path):
    path = write_audio(tmp_path / "a.wav", buzz(150, 2.5))
    windows = list(read_windows(path, 1.0))
    assert [(start, end) for start, end, _ in windows] == [(0, 1), (1, 2), (1.5, 2.5)]
    assert np.array_equal(windows[-1][2], load_audio(path, 1.5))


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


def test_a_recording_is_found_and_read_whatever_its_name(tmp_path):
    original = write_audio(tmp_path / "take.flac")
    names = ["a.mp3", "b", "c.dat", "concat:take.flac|take.flac", "d%02d.wav", "pipe:0", "é音.wav"]
    for name in names:
        (tmp_path / name).write_bytes(original.read_bytes())
        assert np.array_equal(load_audio(tmp_path / name), load_audio(original))
    (tmp_path / "LICENSE").write_text("Do as you like.")
    assert {path.name for path in find_audio(tmp_path)} == {*names, "take.flac"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.wav", "ffconcat version 1.0\nfile other.mp3\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.mp3\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_opens_no_other_file(tmp_path, name, text):
    write_audio(tmp_path / "other.mp3")
    (tmp_path / name).write_text(text)
    with av.open(tmp_path / name) as unguarded:
        assert next(unguarded.decode(audio=0)).samples
    with pytest.raises(AudioError, match="cannot be decoded"):
        load_audio(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype", "tolerance"),
    [
        *[("a.wav", 16_000, 1, kind, 0) for kind in ("PCM_U8", "PCM_16", "ULAW", "DOUBLE")],
        ("a.wav", 8_000, 1, "IMA_ADPCM", 0),
        ("a.wav", 44_100, 10, "PCM_24", 1e-6),
        ("a.flac", 48_000, 2, "PCM_24", 1e-6),
        ("a.aiff", 22_050, 2, "PCM_16", 1e-6),
        ("a.ogg", 44_100, 2, "VORBIS", 1e-5),
        ("a.ogg", 16_000, 8, "VORBIS", 1e-5),
        ("a.mp3", 44_100, 2, "MPEG_LAYER_III", 1e-4),
        ("a.mp3", 16_000, 1, "MPEG_LAYER_III", 1e-4),
        ("a.ogg", 48_000, 1, "OPUS", 1e-3),
        ("a.ogg", 16_000, 1, "OPUS", 0.05),  # libsndfile decodes it at 16 kHz, FFmpeg at 48
    ],
)
def test_the_samples_are_libsndfiles(tmp_path, name, rate, channels, subtype, tolerance):
    sound = np.stack([murmur(5.01, rate, seed) for seed in range(channels)], axis=1)
    path = write_audio(tmp_path / name, sound, rate, subtype=subtype)
    whole = soundfile.read(path, dtype="float32", always_2d=True)[0].mean(axis=1)
    for start, end in [(0, None), (0.3, 0.9), (2.25, 3), (3.1, 3.2), (4.5, None)]:
        expected = resample(whole[round(start * rate) : end and round(end * rate)], rate)
        samples = load_audio(path, start, end)
        assert len(samples) == len(expected)
        assert norm(samples - expected) <= tolerance * norm(expected)
    with Recording(path) as recording:
        assert recording.count() * rate == len(whole) * recording.rate
        assert not recording.seems_cut_off()
        assert recording.stated_rate == rate


@pytest.mark.parametrize("seconds", [0.05, 0.3, 1, 1.013])
def test_a_short_ogg_keeps_its_length(tmp_path, seconds):
    for sound in (murmur(seconds), tone(16_000, seconds)):
        path = write_audio(tmp_path / "a.ogg", sound)
        np.testing.assert_allclose(load_audio(path), soundfile.read(path)[0], atol=1e-6)


FORMS = {
    "voice_memo.m4a": (16_000, "ipod", "aac", {}),
    "video.mp4": (44_100, "mp4", "aac", {"video": True}),
    "browser.webm": (48_000, "webm", "libopus", {"piped": True}),
    "piped.flac": (16_000, "flac", "flac", {"piped": True}),
    "piped.wav": (16_000, "wav", "pcm_s16le", {"piped": True}),
    "lossless.mka": (44_100, "matroska", "flac", {}),
}


@pytest.mark.parametrize("name", FORMS)
def test_what_phones_browsers_and_pipes_write(tmp_path, name):
    rate, container, codec, options = FORMS[name]
    sound = murmur(6.5, rate)
    path = encode(tmp_path / name, sound, rate, container, codec, **options)
    samples, expected = load_audio(path), resample(sound, rate)
    assert len(samples) == len(expected)
    assert norm(samples - expected) < 0.25 * norm(expected)  # a sample's shift gives 0.6
    assert duration(path) == pytest.approx(6.5, abs=0.001)
    assert is_longer_than(path, 6.4) and not is_longer_than(path, 6.6)
    with Recording(path) as recording:
        assert (recording.seconds is None) == (name in ("browser.webm", "piped.flac"))
        whole = np.concatenate(list(recording.blocks()))
        assert not recording.seems_cut_off()
    for start in (0.5, 3.21, 5.5):
        expected = resample(whole[round(start * rate) : round((start + 1) * rate)], rate)
        # AAC fills some bands with noise, which depends on where decoding began.
        error = norm(load_audio(path, start, start + 1) - expected) / norm(expected)
        assert error < (0.1 if codec == "aac" else 1e-3)


@pytest.mark.parametrize(
    ("container", "codec"),
    [("flv", "aac"), ("mpeg", "mp2"), ("mpegts", "aac"), ("avi", "mp3"), ("asf", "wmav2")],
)
def test_a_video_under_the_wrong_name(tmp_path, container, codec):
    path = encode(tmp_path / "a.wav", murmur(3, 44_100), 44_100, container, codec, video=True)
    assert len(load_audio(path)) / 16_000 == pytest.approx(3, abs=0.1)
    assert duration(path) == pytest.approx(3, abs=0.1)


def test_an_accent_in_the_path_never_reaches_ffmpeg(tmp_path, monkeypatch):
    """On Windows, only Python's own `open` is sure to find such a file."""
    given, real = [], av.open
    monkeypatch.setattr(av, "open", lambda file, *a, **k: given.append(file) or real(file, *a, **k))
    assert len(load_audio(write_audio(tmp_path / "colère/é.wav"))) == 8_000
    assert [type(file) for file in given] == [io.FileIO]


def test_a_wav_whose_sizes_were_never_written(tmp_path, caplog):
    original = write_audio(tmp_path / "a.wav")
    data = bytearray(original.read_bytes())
    data[4:8] = data[40:44] = bytes(4)
    (tmp_path / "unfinished.wav").write_bytes(data)
    assert np.array_equal(load_audio(tmp_path / "unfinished.wav"), load_audio(original))
    assert duration(tmp_path / "unfinished.wav") == 0.5 and not caplog.records


@pytest.mark.parametrize("loud_first", [True, False])
def test_a_variable_rate_mp3_with_no_header(tmp_path, loud_first):
    parts = [murmur(1, 44_100), np.zeros(6 * 44_100)][:: 1 if loud_first else -1]
    path = write_audio(tmp_path / "a.mp3", np.concatenate(parts), 44_100, bitrate_mode="VARIABLE")
    data = path.read_bytes()
    path.write_bytes(data[data.index(data[:2], 100) :])  # without the Xing frame
    assert abs(soundfile.info(path).duration - 7) > 1
    assert len(load_audio(path)) / 16_000 == pytest.approx(7, abs=0.06)
    assert is_longer_than(path, 6.9) and not is_longer_than(path, 7.1)
    with Recording(path) as recording:
        assert recording.count() and not recording.seems_cut_off()


def test_an_inverted_channel_does_not_cancel_the_other(tmp_path):
    sound = murmur(1)
    path = write_audio(tmp_path / "a.flac", np.stack([sound, -sound], axis=1))
    np.testing.assert_allclose(load_audio(path), sound, atol=1e-4)


def test_a_video_with_no_sound_and_a_damaged_flac_are_reported(tmp_path, caplog):
    with pytest.raises(AudioError, match="no audio track"):
        load_audio(encode(tmp_path / "a.mp4", None, 0, "mp4", None, video=True))
    data = bytearray(write_audio(tmp_path / "a.flac", murmur(3)).read_bytes())
    data[20_000:20_010] = bytes(10)
    (tmp_path / "a.flac").write_bytes(data)
    load_audio(tmp_path / "a.flac")
    assert "cut off or damaged" in caplog.text


@pytest.mark.parametrize("suffix", ["wav", "aiff", "ogg", "mp3"])
def test_reading_a_cut_off_file_warns_once(tmp_path, caplog, suffix):
    path = write_audio(tmp_path / f"a.{suffix}", murmur(9))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert len(load_audio(path)) == sum(map(len, read_blocks(path))) < 7 * 16_000
    assert caplog.text.count("seems cut off") == 1


@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100, 44_101, 96_000])
def test_blocks_join_without_seams(tmp_path, rate):
    path = write_audio(tmp_path / "a.wav", murmur(400_001 / rate, rate), rate)
    blocks = list(read_blocks(path))
    assert len(blocks) > 2
    np.testing.assert_allclose(np.concatenate(blocks), load_audio(path), atol=1e-6, rtol=0)


def test_blocks_take_bounded_memory(tmp_path):
    path = write_audio(tmp_path / "a.wav", np.zeros(10_000_000, np.int16))
    tracemalloc.start()
    assert max(map(len, read_blocks(path))) < 200_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4_000_000  # a tenth of the whole, as floats
