"""One ONNX file, from waveforms to probabilities."""

import contextlib
import io
import json
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.files import atomic_file
from speechbrain_protos.model.description import Description
from speechbrain_protos.model.measured import MeasuredFactors
from speechbrain_protos.model.network import Network

LONGEST_SECONDS = 30
TOLERANCE = 1e-3


class _Probabilities(nn.Module):
    def __init__(self, network: Network):
        super().__init__()
        self.network = network

    def forward(self, waveform: Tensor) -> Tensor:
        return self.network.hear(waveform).logits.softmax(dim=1)


def export_onnx(network: Network, description: Description, path: Path) -> None:
    """Write the file only if onnxruntime agrees with torch on other shapes than the traced one."""
    if any(isinstance(encoder, MeasuredFactors) for encoder in network.encoders):
        raise InputError(
            "A named model cannot be exported to ONNX: it measures its factors with Praat and "
            "NumPy, which ONNX can't run. Use the Python class, or train with --objective joint."
        )
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError(
            'ONNX export needs the onnx extra: run pip install ".[onnx]" in the checkout.'
        ) from None

    model, encoder = _Probabilities(network).eval(), description.architecture.encoder.name
    with atomic_file(path) as partial:
        try:
            program = _trace(model)
            program.model.metadata_props["labels"] = json.dumps(description.labels)
            program.model.metadata_props["sample_rate"] = str(SAMPLE_RATE)
            program.save(partial, external_data=False)
            session = onnxruntime.InferenceSession(partial, providers=["CPUExecutionProvider"])
            for clips, samples in [(1, 7_001), (3, 16_000), (2, 100_003)]:
                waveform = _test_signal(clips, samples)
                exported = torch.from_numpy(session.run(None, {"waveform": waveform.numpy()})[0])
                if not (gap := (exported - model(waveform)).abs().max()) <= TOLERANCE:
                    raise ValueError(f"its probabilities would be off by {gap:.2g}")
        except OSError:
            raise
        except Exception as error:  # the exporter and the runtime share no base class
            raise InputError(
                f"The {encoder} encoder cannot be exported to ONNX: {first_line(error)}"
            ) from error


def _trace(model: nn.Module) -> torch.onnx.ONNXProgram:
    samples = torch.export.Dim.DYNAMIC(max=LONGEST_SECONDS * SAMPLE_RATE)
    logging.disable(logging.WARNING)  # the exporter narrates its every step
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                model,
                (_test_signal(2, 24_000),),
                input_names=["waveform"],
                output_names=["probabilities"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC, 1: samples},),
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    return program


def _test_signal(clips: int, samples: int) -> Tensor:
    """A buzz of another pitch in each clip, under noise."""
    noise = torch.randn(clips, samples, generator=torch.Generator().manual_seed(0))
    cycles = torch.linspace(120, 260, clips)[:, None] * torch.arange(samples) / SAMPLE_RATE
    return 0.2 * (cycles % 1 - 0.5) + 0.01 * noise
