"""Any of SpeechBrain's features and embedding models, as an encoder."""

import inspect
import re
import textwrap
from collections.abc import Iterable
from typing import Any

import torch
from hyperpyyaml import load_hyperpyyaml
from speechbrain.processing.features import InputNormalization
from torch import Tensor, nn

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.distributed import unwrapped
from speechbrain_protos.encoders.base import Encoder, state_digest
from speechbrain_protos.encoders.batching import Features
from speechbrain_protos.encoders.ecapa import weights_file
from speechbrain_protos.encoders.weights import loading
from speechbrain_protos.errors import InputError, first_line

# Classes that read no file and fetch nothing, so that a stranger's model may name them.
_HARMLESS_TAG = re.compile(
    r"!tuple|!!(int|float|str|bool|null)|!(new|name):(speechbrain_protos\.encoders\.LobeEncoder"
    r"|speechbrain_protos\.encoders\.wav2vec2\.Wav2Vec2Lobe"
    r"|speechbrain_protos\.lvq\.LVQHead|(torch\.nn|speechbrain\.(nnet\.[A-Za-z_]+|(lobes|processing)\.features"
    r"|lobes\.models\.(Xvector|ResNet|Cnn14|ECAPA_TDNN|CRDNN|VanillaNN)))\.[A-Z]\w*)"
)


def load_modules(yaml: str, trust: bool) -> dict[str, Any]:
    """Build the modules of a saved model's YAML. Classes that may run code need `trust`."""
    others = [tag for tag in re.findall(r"!\S*", yaml) if not _HARMLESS_TAG.fullmatch(tag)]
    if others and not trust:
        raise InputError(
            f"This model runs {others[0]!r}, which is not one of SpeechBrain's plain modules. If "
            "you trust its author, pass --trust (in Python, trust=True)."
        )
    return load_hyperpyyaml(yaml)


def load_classifier(yaml: str, trust: bool) -> nn.Module:
    """Build a classifier module from its YAML."""
    document = "classifier:\n" + textwrap.indent(yaml.removesuffix("...\n"), "  ")
    return load_modules(document, trust)["classifier"]


def embed_with_lobe(model: nn.Module, features: Tensor, lengths: Tensor | None) -> Tensor:
    """Call one of SpeechBrain's embedding models, and average its output over time to [B, D]."""
    takes_lengths = len(inspect.signature(unwrapped(model).forward).parameters) > 1
    output = model(features, lengths) if takes_lengths else model(features)
    output = output[0] if isinstance(output, tuple) else output
    output = output[:, None] if output.ndim == 2 else output.flatten(2)
    real = None if lengths is None else (lengths * output.shape[1]).ceil()
    return Encoder.masked_mean(output, real)


class LobeEncoder(Encoder):
    """The three modules of a SpeechBrain classification recipe, in their usual order.

    Arguments
    ---------
    compute_features : torch.nn.Module
        Waveforms at 16 kHz to [B, T, F]. It is cached unless it has weights to train.
    embedding_model : torch.nn.Module
        Features, and relative lengths if it takes them, to [B, 1, D] or [B, D]. An output with
        more frames is averaged over time.
    mean_var_norm : torch.nn.Module, optional
        Called with features and lengths. A global `InputNormalization` takes its statistics once,
        from the training clips.
    source : str, optional
        A Hub name or a folder with the `embedding_model.ckpt` to start from.

    Example
    -------
    >>> from speechbrain.lobes.features import Fbank
    >>> from speechbrain.lobes.models.Xvector import Xvector
    >>> LobeEncoder(Fbank(n_mels=24), Xvector(in_channels=24))(torch.rand(2, 16_000)).shape
    torch.Size([2, 512])
    """

    mean: Tensor
    std: Tensor
    yaml = ""  # the YAML that built it; the trainer fills it in, and a saved model keeps it

    def __init__(
        self,
        compute_features: nn.Module,
        embedding_model: nn.Module,
        mean_var_norm: nn.Module | None = None,
        source: str | None = None,
    ):
        super().__init__()
        self.compute_features, self.embedding_model = compute_features, embedding_model
        # SpeechBrain keeps running statistics outside the state dict, where they would be lost.
        self._global = isinstance(mean_var_norm, InputNormalization) and (
            mean_var_norm.norm_type != "sentence"
        )
        self._scales = getattr(mean_var_norm, "std_norm", True)
        self.mean_var_norm = None if self._global else mean_var_norm
        self._learns_features = any(p.requires_grad for p in compute_features.parameters())
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("std", torch.ones(()))
        self.pretrained = source is not None
        if source is not None:
            with loading(
                source, "The source must hold the embedding_model.ckpt of this model."
            ) as source:
                state = torch.load(weights_file(source), map_location="cpu", weights_only=True)
                embedding_model.load_state_dict(state)
        self._probe_sizes()

    @property
    def has_fixed_features(self) -> bool:
        """Whether `front_end` is all of `compute_features` and `mean_var_norm`."""
        return not (self._global or self._learns_features)

    @classmethod
    def from_yaml(cls, yaml: str, trust: bool) -> "LobeEncoder":
        encoder = load_modules(yaml, trust)["encoder"]
        encoder.yaml = yaml
        return encoder

    def front_end(self, wavs: Tensor) -> Tensor:
        return wavs[:, :, None] if self._learns_features else self._frames(wavs)

    def front_end_digest(self) -> str | None:
        parts = [part for part in (self.compute_features, self.mean_var_norm) if part is not None]
        return None if self._learns_features else state_digest(*parts)

    def encode(self, frames: Tensor, counts: Tensor | None) -> Tensor:
        lengths = None if counts is None else counts / frames.shape[1]
        if self._learns_features:
            frames = self._frames(frames[:, :, 0], lengths)
        frames = (frames - self.mean) / self.std
        return embed_with_lobe(self.embedding_model, frames, lengths)

    def prepare(self, batches: Iterable[Features]) -> None:
        if not self._global:
            return
        if self.frozen or self._learns_features:
            raise InputError(
                "A global mean_var_norm can't be fitted with freeze, or to features that are "
                "trained. Give it norm_type: sentence."
            )
        sums = torch.zeros(3, len(self.mean), dtype=torch.float64)
        for frames, lengths in batches:
            if lengths is not None:
                frames = frames.cpu()
                frames = frames[self.mask(frames, (lengths * frames.shape[1]).round())]
            rows = frames.flatten(0, -2).cpu().double()
            sums += torch.stack([rows.pow(power).sum(dim=0) for power in range(3)])
        self.mean.copy_(sums[1] / sums[0])
        if self._scales:
            self.std.copy_((sums[2] / sums[0] - (sums[1] / sums[0]) ** 2).clamp(min=1e-10).sqrt())

    @torch.no_grad()
    def copy_from(
        self,
        compute_features: nn.Module,
        embedding_model: nn.Module,
        mean_var_norm: Any = None,
    ) -> None:
        """Take the weights and statistics that a recipe's own modules have learnt."""
        self.compute_features.load_state_dict(compute_features.state_dict())
        self.embedding_model.load_state_dict(embedding_model.state_dict())
        if self._global:
            self.mean.copy_(mean_var_norm.glob_mean.flatten())
            if self._scales:
                self.std.copy_(mean_var_norm.glob_std.flatten())
        elif self.mean_var_norm is not None:
            self.mean_var_norm.load_state_dict(mean_var_norm.state_dict())

    def arguments(self) -> dict[str, Any]:
        return {"yaml": self.yaml}

    def _frames(self, wavs: Tensor, lengths: Tensor | None = None) -> Tensor:
        frames = self.compute_features(wavs)
        frames = frames[:, None] if frames.ndim == 2 else frames  # it has pooled them already
        if self.mean_var_norm is None:
            return frames
        return self.mean_var_norm(frames, wavs.new_ones(len(wavs)) if lengths is None else lengths)

    @torch.no_grad()
    def _probe_sizes(self) -> None:
        """Find the shortest clip that the modules take, and the size of their vector."""
        noise = torch.randn(2, 4 * SAMPLE_RATE, generator=torch.Generator().manual_seed(0)) / 10
        self.eval()
        for samples in (1_000 << doublings for doublings in range(7)):
            try:
                frames = self.front_end(noise[:, :samples])
                vectors = self.encode(frames, None)
                if not vectors.isfinite().all():
                    raise ValueError("its output is not finite")
            except Exception as error:  # whatever the modules raise
                problem = first_line(error)
                continue
            self.dim = vectors.shape[1]
            self.min_samples = samples
            self.min_frames = frames.shape[1]
            bands = self._frames(noise).shape[2]
            self.mean, self.std = torch.zeros(bands), torch.ones(bands)
            self.train()
            return
        raise InputError(
            f"embedding_model can't take what compute_features gives: {problem} A lobe that takes "
            "waveforms, such as Wav2Vec2, belongs in compute_features."
        )
