"""Simulate other microphones, rooms and channels, on NumPy waveforms at 16 kHz."""

import io
from collections.abc import Callable
from functools import lru_cache

import av
import numpy as np
from numpy.random import Generator
from scipy import fft, signal

from speechbrain_protos.audio import SAMPLE_RATE, resample
from speechbrain_protos.audio.samples import to_mono


def random_view(
    wav: np.ndarray, samples: int, rng: Generator, background: np.ndarray | None
) -> np.ndarray:
    """Make an augmented copy, `samples` long, with random noise, reverb, filters and gain."""
    wav, extra = wav.astype(np.float32), samples - len(wav)  # float32 halves the FFTs' time
    if extra:  # add margins around a tightly cut clip, as a real recording has
        before = rng.integers(extra + 1)
        wav = np.pad(wav, (before, extra - before))
    else:  # what falls off one end returns at the other, so that no sound is lost
        wav = np.roll(wav, round(rng.uniform(-0.15, 0.15) * len(wav)))
    if rng.random() < 0.35:
        wav = reverberant(wav, rng.uniform(0.15, 0.9), rng, direct_db=rng.uniform(-12, 6))
    if background is not None and rng.random() < 0.5:
        wav = mixed(wav, background, rng.uniform(5, 30))
    elif rng.random() < 0.8:
        wav = mixed(wav, noise(len(wav), rng.uniform(-0.5, 2), rng), rng.uniform(3, 45))
    if rng.random() < 0.4:
        wav = filtered(wav, rng.choice([0, 100, 300]), rng.choice([3_400, 4_000, 4_000, 6_000]))
    if rng.random() < 0.5:
        wav = _coloured(wav, rng)
    wav = wav * min(10 ** (rng.uniform(-36, 6) / 20), 1 / max(np.abs(wav).max(), 1e-9))
    return np.round(wav * 2**15) / 2**15 if rng.random() < 0.5 else wav


def noise(samples: int, slope: float, rng: Generator) -> np.ndarray:
    """Make coloured noise, with power ∝ 1 / f^`slope`: 0 is white, 1 pink and 2 brown."""
    log_hz = np.log(np.maximum(_frequencies(samples), 20))
    return _shaped(rng.normal(size=samples), np.exp(-float(slope) / 2 * log_hz))


def mixed(wav: np.ndarray, other: np.ndarray, snr_db: float) -> np.ndarray:
    return wav + other * _rms(wav) / _rms(other) / 10 ** (snr_db / 20)


def reverberant(
    wav: np.ndarray, seconds: float, rng: Generator, direct_db: float = -6.0
) -> np.ndarray:
    """Add reverberation with an RT60 of `seconds`, and keep the level."""
    time = np.arange(round(seconds * SAMPLE_RATE), dtype=np.float32) / SAMPLE_RATE
    decay = np.exp(time * float(np.log(1e-3) / seconds))
    response = rng.normal(size=len(time)).astype(np.float32) * decay
    response[0] = np.linalg.norm(response) * 10 ** (direct_db / 20)
    wet = signal.fftconvolve(wav, response[: len(wav)])[: len(wav)]
    return wet * _rms(wav) / _rms(wet)


def filtered(wav: np.ndarray, low: float, high: float) -> np.ndarray:
    """Band-pass filter, with a gentle slope below `low` Hz and a steep one at `high`."""
    return _shaped(wav, _band_pass(len(wav), low, high))


@lru_cache(maxsize=32)
def _band_pass(samples: int, low: float, high: float) -> np.ndarray:
    hz = _frequencies(samples).astype(np.float64)
    return ((1 + (low / (hz + 1)) ** 8 + (hz / high) ** 120) ** -0.5).astype(np.float32)


def in_room(wav: np.ndarray, seconds: float, rng: Generator, snr_db: float = 40) -> np.ndarray:
    """Place the clip at random in pink noise that is `seconds` longer than it."""
    extra = round(seconds * SAMPLE_RATE)
    room = noise(len(wav) + extra, 1, rng)
    before = rng.integers(extra + 1)
    room *= _rms(wav) / _rms(room) / 10 ** (snr_db / 20)
    return np.pad(wav, (before, extra - before)) + room


def clipped(wav: np.ndarray) -> np.ndarray:
    """Amplify by 12 dB and clip."""
    peak = np.abs(wav).max()
    return np.clip(4 * wav, -peak, peak)


def compressed(wav: np.ndarray) -> np.ndarray:
    """Encode and decode with Opus, at about 12 kbit/s."""
    file = io.BytesIO()
    samples = wav.astype(np.float32)
    with av.open(file, "w", format="ogg") as container:
        track = container.add_stream("libopus", rate=SAMPLE_RATE, layout="mono", bit_rate=12_000)
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate = SAMPLE_RATE
        container.mux([*track.encode(frame), *track.encode(None)])
    with av.open(io.BytesIO(file.getvalue()), "r") as container:
        frames = list(container.decode(audio=0))
    return resample(to_mono(frames), frames[0].sample_rate)[: len(wav)]


# The perturbations of the report's robustness test. Training views never use the last two.
TEST_PERTURBATIONS: dict[str, Callable[[np.ndarray, Generator], np.ndarray]] = {
    "unchanged": lambda wav, rng: wav,
    "30 dB quieter": lambda wav, rng: wav / 10**1.5,
    "white noise at 10 dB SNR": lambda wav, rng: mixed(wav, noise(len(wav), 0, rng), 10),
    "8 kHz sample rate": lambda wav, rng: signal.resample_poly(
        signal.resample_poly(wav, 1, 2), 2, 1
    ),
    "0.5 s of reverberation": lambda wav, rng: reverberant(wav, 0.5, rng),
    "4 s of room noise around it": lambda wav, rng: in_room(wav, 4, rng),
    "clipping": lambda wav, rng: clipped(wav),
    "Opus at 12 kbit/s": lambda wav, rng: compressed(wav),
}


def _coloured(wav: np.ndarray, rng: Generator) -> np.ndarray:
    """Apply a random frequency response, of a few dB in each octave."""
    octaves = np.log2([100, 250, 500, 1_000, 2_000, 4_000, 8_000])
    gains = rng.normal(0, 4, 7)
    decibels = np.interp(np.log2(_frequencies(len(wav)) + 1), octaves, gains)
    return _shaped(wav, np.exp(np.log(10) / 20 * decibels, dtype=np.float32))


def _frequencies(samples: int) -> np.ndarray:
    """Return the frequencies, in Hz, of the spectrum that `_shaped` takes of this many samples."""
    size = fft.next_fast_len(samples, real=True)
    return np.arange(size // 2 + 1, dtype=np.float32) * (SAMPLE_RATE / size)


def _shaped(wav: np.ndarray, gains: np.ndarray) -> np.ndarray:
    size = fft.next_fast_len(len(wav), real=True)
    spectrum = fft.rfft(wav.astype(np.float32, copy=False), size)
    return fft.irfft(spectrum * gains, size)[: len(wav)]


def _rms(wav: np.ndarray) -> float:
    return max(float(np.sqrt(np.mean(np.square(wav)))), 1e-12)
