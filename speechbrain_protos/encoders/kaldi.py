"""Kaldi's log mel filter bank, which AST and BEATs were trained on."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torchaudio.compliance.kaldi import get_mel_banks

from speechbrain_protos.audio import SAMPLE_RATE

WINDOW, HOP, FFT_SIZE = 400, 160, 512
AUDIOSET_MEAN = -4.2677393
AUDIOSET_STD = 4.5689974


def power_spectrum(frames: Tensor, size: int) -> Tensor:
    spectrum = torch.view_as_real(torch.fft.rfft(pad(frames, (0, size - frames.shape[-1]))))
    return spectrum[..., 0].square() + spectrum[..., 1].square()


class KaldiFilterBank(nn.Module):
    """`torchaudio.compliance.kaldi.fbank` as (x − mean) / (2·std).

    torchaudio's own takes one clip at a time and can't be exported to ONNX. Kaldi's "povey"
    window is a Hann window to the power 0.85.
    """

    window: Tensor
    filters: Tensor

    def __init__(self, bands: int, mean: float, std: float, window_power: float = 1.0):
        super().__init__()
        self.mean, self.std = mean, std
        filters, _ = get_mel_banks(bands, FFT_SIZE, SAMPLE_RATE, 20.0, 0.0, 100.0, -500.0, 1.0)
        window = torch.hann_window(WINDOW, periodic=False) ** window_power
        self.register_buffer("window", window, persistent=False)
        self.register_buffer("filters", pad(filters, (0, 1)).T.contiguous(), persistent=False)

    def forward(self, wavs: Tensor) -> Tensor:
        frames = wavs.unfold(1, WINDOW, HOP)
        frames = frames - frames.mean(dim=2, keepdim=True)
        emphasised = frames - 0.97 * torch.cat([frames[:, :, :1], frames[:, :, :-1]], dim=2)
        energies = power_spectrum(emphasised * self.window, FFT_SIZE) @ self.filters
        levels = energies.clamp(min=torch.finfo(torch.float32).eps).log()
        return (levels - self.mean) / (2 * self.std)
