"""A small network, beside the main encoder, that learns to read pitch and loudness.

Speech encoders discard much of both, and a few hundred clips can't teach a generic network to
recover them. This one is shaped for the job: it weighs every possible period in every frame,
and it averages power and not log power. So it reads them fairly well before any training.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, pad
from torchaudio.functional import melscale_fbanks

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.encoders.kaldi import power_spectrum

READINGS = ("pitch_median", "pitch_std", "loudness")
WINDOW, HOP, FFT_SIZE = 768, 320, 2048
LOWEST_PITCH, PITCHES, PER_OCTAVE, FINE_STEPS = 60.0, 86, 24, 4
BANDS = 12
SILENCE = -23.0  # in log power


class ProsodyEncoder(Encoder):
    """Waveforms to three readings, on scales of the network's own, in the order of `READINGS`.

    >>> ProsodyEncoder()(torch.rand(2, 16_000)).shape
    torch.Size([2, 3])
    """

    window: Tensor
    cosines: Tensor
    filters: Tensor
    octaves: Tensor
    dim = len(READINGS)
    min_samples = WINDOW

    def __init__(self) -> None:
        super().__init__()
        window = torch.hann_window(WINDOW)
        bins = FFT_SIZE // 2 + 1
        steps = (torch.arange(PITCHES * FINE_STEPS) + 0.5) / FINE_STEPS - 0.5
        periods = SAMPLE_RATE / (LOWEST_PITCH * 2 ** (steps / PER_OCTAVE))
        cosines = torch.cos(2 * math.pi / FFT_SIZE * torch.arange(bins)[:, None] * periods)
        # The window's own autocorrelation would otherwise favour short periods (Boersma, 1993).
        taper = power_spectrum(window, FFT_SIZE)
        taper[0] /= 2
        filters = melscale_fbanks(bins, 0, SAMPLE_RATE / 2, BANDS, SAMPLE_RATE)
        self.register_buffer("window", window, persistent=False)
        self.register_buffer("cosines", cosines * taper.sum() / (taper @ cosines), persistent=False)
        self.register_buffer("filters", filters, persistent=False)
        self.register_buffer("octaves", torch.arange(PITCHES) / PER_OCTAVE, persistent=False)

        # Learning starts from plain autocorrelation picking, and from unweighted power.
        self.salience = nn.Parameter(torch.zeros(PITCHES, PITCHES))
        self.voicing = nn.Sequential(
            nn.Conv1d(2, 8, 3, padding=1), nn.ReLU(), nn.Conv1d(8, 1, 3, padding=1)
        )
        for parameter in self.voicing[-1].parameters():
            nn.init.zeros_(parameter)
        self.margins = nn.Parameter(torch.tensor([0.5, 0.7]))  # octaves, around the quartiles
        self.band_gains = nn.Parameter(torch.zeros(BANDS))
        self.pause = nn.Parameter(torch.tensor(-3.0))  # log power, against the clip's

    def front_end(self, wavs: Tensor) -> Tensor:
        """For each frame, the autocorrelation at each pitch, and the log power in each band."""
        frames = wavs.unfold(1, WINDOW, HOP)
        power = power_spectrum((frames - frames.mean(dim=2, keepdim=True)) * self.window, FFT_SIZE)
        correlations = power @ self.cosines / (power.sum(dim=2, keepdim=True) + 1e-8)
        peaks = correlations.unflatten(2, (PITCHES, FINE_STEPS)).amax(dim=3)
        return torch.cat([peaks, (power @ self.filters).clamp(min=math.exp(SILENCE)).log()], dim=2)

    def encode(self, frames: Tensor, counts: Tensor | None) -> Tensor:
        with torch.autocast(frames.device.type, enabled=False):
            correlations, bands = frames.float().split([PITCHES, BANDS], dim=2)
            real = torch.ones_like(bands[:, :, 0]) if counts is None else self.mask(bands, counts)
            bands = bands.masked_fill(real[:, :, None] == 0, SILENCE)
            pitch = self._pitch(correlations, bands, real)
            return torch.stack([*pitch, self._level(bands, real)], dim=1)

    def _pitch(self, correlations: Tensor, bands: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """The median and the log variance, from two passes: the first finds the clip's range."""
        levels = bands.logsumexp(dim=2)
        levels = (levels - levels.amax(dim=1, keepdim=True)).clamp(min=-12) / 8
        # A multiple of the period correlates as well as the period, so prefer the higher pitch.
        scores = correlations + 0.05 * self.octaves + 0.01 * correlations @ self.salience
        rough = self._histogram(scores, correlations, levels, real)
        lowest = self._quantile(rough, 0.25)[:, None] - self.margins[0]
        highest = self._quantile(rough, 0.75)[:, None] + self.margins[1]
        in_range = _step(self.octaves - lowest, 20) * _step(highest - self.octaves, 20)
        histogram = self._histogram(scores + in_range[:, None], correlations, levels, real)

        frequencies = 2**self.octaves
        mean = (histogram * frequencies).sum(dim=1, keepdim=True)
        variance = (histogram * (frequencies - mean).square()).sum(dim=1)
        return self._quantile(histogram, 0.5), (variance + 1e-4).log()

    def _histogram(
        self, scores: Tensor, correlations: Tensor, levels: Tensor, real: Tensor
    ) -> Tensor:
        """Each frame's soft choice of pitch, weighted by how voiced the frame seems."""
        # The floor keeps the weights out of the denormal range, which is many times slower.
        choice = (60 * (scores - scores.detach().amax(2, keepdim=True))).clamp(min=-20).softmax(2)
        strength = (choice * correlations).sum(dim=2)
        correction = torch.stack([strength, levels], dim=1)
        for layer in self.voicing:  # each sees zeros past a clip's end, as it does in a clip alone
            correction = layer(correction * real[:, None])
        voiced = _step(strength + 0.3 * correction[:, 0] - 0.55, 25) * _step(levels + 0.85, 10)
        mass = ((voiced * real)[:, None] @ choice)[:, 0] + 1e-6
        return mass / mass.sum(dim=1, keepdim=True)

    @staticmethod
    def _quantile(histogram: Tensor, share: float) -> Tensor:
        """In octaves above the lowest pitch: a soft count of the bins below the quantile."""
        return _step(share - (histogram.cumsum(dim=1) - histogram / 2), 40).sum(dim=1) / PER_OCTAVE

    def _level(self, bands: Tensor, real: Tensor) -> Tensor:
        """The log of the mean weighted power, outside the pauses."""
        levels = (bands + 3 * self.band_gains).logsumexp(dim=2)
        peak = levels.amax(dim=1, keepdim=True)
        power = (levels - peak).exp() * real
        power = avg_pool1d(pad(power, (10, 9))[:, None], 20, 1)[:, 0] * real + 1e-9
        typical = power.square().sum(dim=1, keepdim=True) / power.sum(dim=1, keepdim=True)
        active = _step((power / typical).log() - self.pause, 3) * real
        return peak[:, 0] + ((power * active).sum(dim=1) / active.sum(dim=1)).log()


class ProsodyCoder(nn.Module):
    """Readings to factor codes, for the factors in `widths`.

    Each code is a learnt sum of soft steps along its own reading alone, so a change of gain can't
    move the pitch dimensions.
    """

    knots: Tensor
    spacings: Tensor

    def __init__(self, widths: dict[str, int], steps: int = 23):
        super().__init__()
        self.columns = [READINGS.index(name) for name in widths]
        self.sums = nn.ModuleList(nn.Linear(steps, width) for width in widths.values())
        for parameter in self.sums.parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("knots", torch.zeros(len(READINGS), steps))
        self.register_buffer("spacings", torch.ones(len(READINGS), steps))

    def place_steps(self, readings: Tensor) -> None:
        """Put the steps at the quantiles of the training clips' readings."""
        shares = torch.linspace(0.01, 0.99, self.knots.shape[1] + 2, device=readings.device)
        quantiles = readings.quantile(shares, dim=0).T
        self.knots.copy_(quantiles[:, 1:-1])
        self.spacings.copy_((quantiles[:, 2:] - quantiles[:, :-2]).clamp(min=1e-2))

    def forward(self, readings: Tensor) -> Tensor:
        steps = ((readings[:, :, None] - self.knots) / self.spacings).tanh()
        pairs = zip(self.sums, self.columns, strict=True)
        return torch.cat([weighted(steps[:, column]) for weighted, column in pairs], dim=1)


def _step(values: Tensor, sharpness: float) -> Tensor:
    return (sharpness * values).clamp(-20, 20).sigmoid()
