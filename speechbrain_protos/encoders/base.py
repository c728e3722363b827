"""The base class of encoders: a cacheable and a trainable step, freezing, and any clip length."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from speechbrain_protos.distributed import to_device
from speechbrain_protos.encoders.batching import (
    Features,
    frame_counts,
    lengths_if_padded,
    padded,
    unpadded,
)
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import code_digest, digest
from speechbrain_protos.own_code import own_digest, own_files, package_digest


def state_digest(*modules: nn.Module) -> str:
    hasher = hashlib.sha256()
    for module in modules:
        for tensor in module.state_dict().values():
            hasher.update(tensor.cpu().contiguous().numpy().tobytes())
    return hasher.hexdigest()


class Encoder(nn.Module):
    """Waveforms at 16 kHz to one vector a clip.

    A subclass sets `dim` and writes `front_end` and `encode`. In return it can be frozen and
    cached, it takes clips of any length, and in evaluation a clip's vector does not depend on
    the rest of its batch.

    >>> class Level(Encoder):
    ...     dim = 1
    ...     def front_end(self, wavs):
    ...         return wavs.unfold(1, 400, 160).std(dim=2, keepdim=True)
    ...     def encode(self, frames, counts):
    ...         return self.masked_mean(frames, counts)
    >>> Level()(torch.rand(2, 16_000), torch.tensor([1.0, 0.5])).shape
    torch.Size([2, 1])
    """

    dim: int
    frozen = False
    pretrained = False
    min_samples = 400  # shorter clips are padded with silence
    min_frames = 1  # the frames that `min_samples` give
    max_frames: int | None = None  # longer clips are encoded in pieces, which are averaged
    pads_to_max_frames = False
    exact_under_padding = False  # whether padding leaves the result of `encode` unchanged
    mask_value = 0.0  # what SpecAugment writes into the features
    skips_layers = False  # if it does in training, DDP must look for unused parameters
    tiny_arguments: ClassVar[dict[str, Any]] = {}  # for a small, randomly initialised version
    tolerates_bf16 = False  # for augmented audio, which differs from its clip far more
    _frozen_digest: str | None = None
    _is_rough = False

    def __init_subclass__(cls, **options: Any):
        super().__init_subclass__(**options)
        if "encode" in vars(cls):  # an overriding `encode` does not inherit that guarantee
            cls.exact_under_padding = vars(cls).get("exact_under_padding", False)

    def front_end(self, wavs: Tensor) -> Tensor:
        """Equally long clips [B, samples] to frames [B, T, F], with nothing trainable."""
        raise NotImplementedError

    def encode(self, frames: Tensor, counts: Tensor | None) -> Tensor:
        """Frames [B, T, F] to [B, dim]. `counts` gives the real frames of padded clips."""
        raise NotImplementedError

    def arguments(self) -> dict[str, Any]:
        """JSON-like arguments that build this architecture again without reading any file."""
        return {}

    def forward(self, inputs: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Waveforms [B, samples], or their `features` [B, T, F], to vectors [B, dim]."""
        if inputs.ndim == 3:
            return self.embed(inputs, lengths_if_padded(lengths))
        return self.embed(*self.features(inputs, lengths_if_padded(lengths)))

    @torch.no_grad()
    def features(self, wavs: Tensor, lengths: Tensor | None = None) -> Features:
        """The step that can be cached: the frames or, when frozen, the vectors as [B, 1, dim]."""
        if wavs.ndim != 2:
            raise InputError(f"wavs must be mono, of shape [B, samples], not {list(wavs.shape)}.")
        if lengths is None:
            frames = self._front_end(wavs)
        else:
            frames, lengths = padded(_each_length(self._front_end, wavs, lengths))
        if not self.frozen:
            return frames, lengths
        return self._encode(frames, lengths)[:, None].float(), None

    def embed(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        """The step that is trained: features to [B, dim]."""
        return features[:, 0] if self.frozen else self._encode(features, lengths)

    @contextmanager
    def for_augmented_audio(self, device: str | torch.device) -> Iterator[None]:
        """Encode in bf16, where that is faster and harmless. The vectors stay fp32.

        A CPU without these instructions emulates bf16, more slowly than it computes fp32.
        """
        is_faster = torch.device(device).type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        self._is_rough = self.pretrained and self.tolerates_bf16 and is_faster
        try:
            yield
        finally:
            self._is_rough = False

    def freeze(self) -> "Encoder":
        """Stop training the encoder, and keep its dropout off."""
        self.frozen = True
        return self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "Encoder":
        return super().train(mode and not self.frozen)

    def fingerprint(self) -> str:
        """Return a cache key that changes whenever the output of `features` would."""
        weights = self.weights_digest() if self.frozen else self.front_end_digest()
        code = code_digest(type(self)), package_digest("encoders")
        return digest(*code, self.arguments(), weights, *self._user_code_digests())

    def front_end_digest(self) -> str | None:
        """Of any weights that `front_end` has."""
        return None

    def prepare(self, batches: Iterable[Features]) -> None:
        """Take any statistics of the training clips' frames, before training starts."""

    def weights_digest(self) -> str:
        if self._frozen_digest is not None:
            return self._frozen_digest
        found = state_digest(self)
        self._frozen_digest = found if self.frozen else None
        return found

    def check_unchanged(self) -> None:
        """Refuse a frozen encoder whose weights are not those that made its cached vectors."""
        before = self._frozen_digest
        self._frozen_digest = None
        if before is not None and before != self.weights_digest():
            raise InputError(
                "The frozen encoder's weights have changed since its vectors were cached. Give it "
                "its weights in the YAML file, as its source, or train it with --freeze False."
            )

    @staticmethod
    def mask(frames: Tensor, counts: Tensor) -> Tensor:
        """[B, T], true at the real frames."""
        return torch.arange(frames.shape[1], device=frames.device) < counts[:, None]

    @staticmethod
    def masked_mean(frames: Tensor, counts: Tensor | None) -> Tensor:
        """The mean of [B, T, F] over the real frames."""
        if counts is None:
            return frames.mean(dim=1)
        real = frames.masked_fill(~Encoder.mask(frames, counts)[:, :, None], 0.0)
        return real.sum(dim=1) / counts[:, None]

    def _user_code_digests(self) -> list[object]:
        """Identify a user's front end, which may depend on their files and on loaded data."""
        kinds = {kind for part in self.modules() for kind in type(part).__mro__}
        modules = sorted({kind.__module__ for kind in kinds})
        files = [own_digest(module) for module in modules if own_files(module)]
        if not files and type(self).__module__.startswith("speechbrain_protos."):
            return []
        device = next(iter(self.state_dict().values()), torch.zeros(())).device
        sweep = torch.arange(max(8_000, self.min_samples)).square().mul(1e-4).sin()[None] / 4
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(0)
            size = self.front_end(sweep.to(device)).cpu().double().abs().mean()
        return [files, f"{size:.4g}"]

    def _front_end(self, wavs: Tensor) -> Tensor:
        """Run the front end in fp32, not TF32, since the logarithm of small powers needs it."""
        missing: Any = torch.sym_max(0, self.min_samples - wavs.shape[1])  # stays symbolic in ONNX
        wavs = pad(wavs.float(), (0, missing))
        with torch.autocast(wavs.device.type, enabled=False), _without_tf32(wavs):
            return self.front_end(wavs)

    def _encode(self, frames: Tensor, lengths: Tensor | None) -> Tensor:
        if not self._is_rough:
            return self._encode_batch(frames, lengths)
        with torch.autocast("cpu", torch.bfloat16):
            return self._encode_batch(frames, lengths).float()

    def _encode_batch(self, frames: Tensor, lengths: Tensor | None) -> Tensor:
        if lengths is None:
            return self._encode_pieces(frames)
        if self.training or self.pads_to_max_frames or self.exact_under_padding:
            counts = to_device(frame_counts(frames, lengths), frames.device)
            return self._encode_pieces(frames, counts)
        # Masks are not enough: padding also leaks through convolutions and normalisation.
        return torch.stack(_each_length(self._encode_pieces, frames, lengths))

    def _encode_pieces(self, frames: Tensor, counts: Tensor | None = None) -> Tensor:
        size, (clips, total, width) = self.max_frames, frames.shape
        if size is None or (not self.pads_to_max_frames and total <= size):
            return self.encode(frames, counts)
        if counts is None:
            counts = torch.full((clips,), total, device=frames.device)
        pieces = (total + size - 1) // size
        starts = torch.arange(pieces, device=frames.device) * size
        counts = (counts[:, None] - starts).clamp(0, size)
        frames = pad(frames, (0, 0, 0, pieces * size - total)).reshape(-1, size, width)
        vectors = self.encode(frames, counts.flatten().clamp(min=self.min_frames))
        shares = counts / counts.sum(dim=1, keepdim=True)
        return (vectors.reshape(clips, pieces, self.dim) * shares[:, :, None]).sum(dim=1)


@contextmanager
def _without_tf32(wavs: Tensor) -> Iterator[None]:
    """Turn off TF32, which importing SpeechBrain enables for a GPU's products and convolutions."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn] if wavs.is_cuda else []
    allowed = [backend.allow_tf32 for backend in backends]
    for backend in backends:
        backend.allow_tf32 = False
    try:
        yield
    finally:
        for backend, before in zip(backends, allowed, strict=True):
            backend.allow_tf32 = before


def _each_length(apply: Callable[[Tensor], Tensor], batch: Tensor, lengths: Tensor) -> list[Tensor]:
    """Run `apply` on each group of equally long clips, without their padding."""
    clips = unpadded(batch, lengths)
    results: dict[int, Tensor] = {}
    for count in set(map(len, clips)):
        rows = [row for row, clip in enumerate(clips) if len(clip) == count]
        results.update(zip(rows, apply(torch.stack([clips[row] for row in rows])), strict=True))
    return [results[row] for row in range(len(clips))]
