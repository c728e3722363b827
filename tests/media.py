"""Recordings in the forms that phones, browsers and pipes give them."""

import io
from types import SimpleNamespace

import av
import numpy as np
from scipy.signal import butter, sosfilt

_VIDEO = {"flv": "flv", "mpeg": "mpeg1video"}


def murmur(seconds, rate=16_000, seed=0):
    """Bursts of noise under 3 kHz. Unlike a tone, it shows a shift by a single sample."""
    time = np.arange(round(seconds * rate)) / rate
    noise = np.random.default_rng(seed).normal(0, 0.1 * (rate / 6_000) ** 0.5, len(time))
    return sosfilt(butter(6, 3_000, fs=rate, output="sos"), noise) * (0.1 + (time % 0.37 < 0.2))


def encode(path, samples, rate, container, codec, piped=False, video=False, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    file = io.BytesIO()
    pipe = SimpleNamespace(write=file.write)  # a muxer can't go back in it, to write the length
    with av.open(pipe if piped else file, "w", format=container, options=options) as output:
        if video:
            picture = output.add_stream(_VIDEO.get(container, "mpeg4"), 25, width=32, height=32)
        if codec:
            track = output.add_stream(codec, rate=rate, layout="mono", bit_rate=96_000)
            frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
            frame.sample_rate, frame.pts = rate, 0
            output.mux([*track.encode(frame), *track.encode()])
        if video:
            black = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), format="rgb24")
            output.mux([*picture.encode(black), *picture.encode()])
    data = bytearray(file.getvalue())
    if piped and container == "flac":
        data[22:26] = bytes(4)  # STREAMINFO's count of samples, which this muxer writes regardless
    path.write_bytes(data)
    return path
