"""An encoder that costs next to nothing, to train and to export."""

import torch

from speechbrain_protos.encoders import Encoder


class BandEncoder(Encoder):
    """The level in each of 16 bands."""

    dim, pretrained, exact_under_padding = 16, True, True

    def __init__(self):
        super().__init__()
        time, pitches = torch.arange(32) / 32, torch.arange(16)[:, None] + 0.5
        self.register_buffer(
            "filters", (2 * torch.pi * pitches * time).sin() * torch.hann_window(32)
        )
        self.gain = torch.nn.Parameter(torch.ones(16))

    def front_end(self, wavs):
        bands = torch.conv1d(wavs[:, None], self.filters[:, None].to(wavs), stride=23)
        return bands.transpose(1, 2).square()

    def encode(self, frames, counts):
        return self.gain * (self.masked_mean(frames, counts) + 1e-3).log()
