"""Export a network to ONNX graphs, and check each graph's outputs against torch's."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.model.measured import MeasuredFactors
from speechbrain_protos.model.network import Network
from speechbrain_protos.runtime.exported import data_file, session

if TYPE_CHECKING:
    from onnx import ModelProto

_INT8_BLOCK = 128
_LARGEST_INLINE = 1.5e9  # bytes of weights; a graph's own file can't pass 2 GB
_OLDEST_TORCH = "2.9"  # before it, torch.onnx.export is another exporter by default

Call = Callable[[Network, Tensor], tuple[Tensor, ...]]


class _Call(nn.Module):
    def __init__(self, network: Network, call: Call):
        super().__init__()
        self.network, self.call = network, call

    def forward(self, batch: Tensor) -> tuple[Tensor, ...]:
        return self.call(self.network, batch)


@contextlib.contextmanager
def exporting(network: Network) -> Iterator[None]:
    """Refuse a network that ONNX can't run, and silence the exporter's output."""
    if any(isinstance(encoder, MeasuredFactors) for encoder in network.encoders):
        raise InputError(
            "A named model cannot be exported to ONNX: it measures its factors with Praat and "
            "NumPy, which ONNX can't run. Use the Python class, or train with --objective joint."
        )
    try:
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError(
            'ONNX export needs the onnx extra: run pip install ".[onnx]" in the checkout.'
        ) from None
    if torch.__version__ < _OLDEST_TORCH:  # torch compares these as versions
        raise InputError(
            f"ONNX export needs torch {_OLDEST_TORCH} or later, and this is {torch.__version__}."
        )
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    except OSError:
        raise
    except Exception as error:  # the exporter and the runtime share no base class
        encoder = network.architecture.encoder.name
        cause = first_line(error.__cause__ or error)
        raise InputError(f"The {encoder} encoder cannot be exported to ONNX: {cause}") from error
    finally:
        logging.disable(logging.NOTSET)


def trace(
    network: Network, call: Call, example: Tensor, names: Sequence[str], **widths: int
) -> "ModelProto":
    """Trace `call` for any batch size. `names` has the input's name, then the outputs'.

    `widths` are the `min` or `max` of the input's second dimension, if that may vary too.
    """
    dynamic = torch.export.Dim.DYNAMIC
    program = torch.onnx.export(
        _Call(network, call).eval(),
        (example,),
        input_names=names[:1],
        output_names=names[1:],
        dynamic_shapes=({0: dynamic} | ({1: dynamic(**widths)} if widths else {}),),
        verbose=False,
    )
    assert program is not None
    return program.model_proto


def check(
    path: Path, network: Network, call: Call, batches: Iterable[Tensor], tolerance: float = 1e-2
) -> None:
    """Fail unless the graph gives what `call` does. Try other shapes than the traced one.

    `tolerance` is a share of an output's largest value, or of 1. Rounding shows most on a signal
    that is unlike the training clips, while a wrong graph is off by far more.
    """
    graph = session(path)
    for batch in batches:
        outputs = graph.run(None, {graph.get_inputs()[0].name: batch.numpy()})
        expected = call(network, batch)
        for output, ours, theirs in zip(graph.get_outputs(), outputs, expected, strict=True):
            gap = np.abs(ours - theirs.numpy()).max(initial=0)
            if not gap <= tolerance * np.abs(ours).max(initial=1):
                raise ValueError(f"its {output.name} would be off by {gap:.2g}")


def with_fast_spectra(model: "ModelProto") -> "ModelProto":
    """Replace each STFT by a convolution.

    ONNX Runtime's STFT takes a third of a small model's time.
    """
    from onnx import helper, numpy_helper

    graph = model.graph
    nodes = []
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type != "STFT" or not {*node.input[1:3]} <= constants.keys():
            nodes.append(node)
            continue
        hop, window = (numpy_helper.to_array(constants[name]) for name in node.input[1:3])
        waves = np.fft.rfft(np.diag(window.astype(float))).view(float)  # real, imaginary, real, ...
        values = {"waves": waves.T[:, None].astype(np.float32), "mono": [0, 1, -1]}
        values["pairs"] = [0, 0, -1, 2]
        at = f"{node.name}.".__add__
        graph.initializer.extend(
            numpy_helper.from_array(np.array(value), at(name)) for name, value in values.items()
        )
        nodes += [
            helper.make_node("Reshape", [node.input[0], at("mono")], [at("signal")]),
            helper.make_node(
                "Conv", [at("signal"), at("waves")], [at("bins")], strides=[hop.item()]
            ),
            helper.make_node("Transpose", [at("bins")], [at("frames")], perm=[0, 2, 1]),
            helper.make_node("Reshape", [at("frames"), at("pairs")], node.output),
        ]
    graph.ClearField("node")
    graph.node.extend(nodes)
    return model


def in_int8(path: Path, network: Network) -> "ModelProto":
    """The saved graph, with the encoder's linear layers in 8 bits.

    Weights and inputs are scaled by blocks of a row. One scale for a whole input would be
    ruined by a transformer's outliers, and would make a clip's answer depend on its batch.
    """
    import onnx
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits

    model = onnx.load(path)
    layers = [part for part in network.encoder.modules() if isinstance(part, nn.Linear)]
    shapes = {(layer.in_features, layer.out_features) for layer in layers}
    weights = {tensor.name for tensor in model.graph.initializer if tuple(tensor.dims) in shapes}
    others = [node.name for node in model.graph.node if not weights & {*node.input}]
    config = nbits.DefaultWeightOnlyQuantConfig(_INT8_BLOCK, True, accuracy_level=4, bits=8)
    quantiser = nbits.MatMulNBitsQuantizer(model, 8, nodes_to_exclude=others, algo_config=config)
    quantiser.process()
    return quantiser.model.model


def save(model: "ModelProto", path: Path) -> None:
    """Save the graph without unused constants, or the exporter's notes, which hold local paths.

    The weights of a large model move out of `model`, into the `data_file` beside `path`.
    """
    import onnx

    used = {name for node in model.graph.node for name in node.input}
    for unused in [tensor for tensor in model.graph.initializer if tensor.name not in used]:
        model.graph.initializer.remove(unused)
    for node in model.graph.node:
        node.ClearField("metadata_props")
    size = sum(len(tensor.raw_data) for tensor in model.graph.initializer)
    data_file(path).unlink(missing_ok=True)  # ONNX would add to it
    external = size > _LARGEST_INLINE
    location = data_file(path).name
    onnx.save_model(model, path, "protobuf", save_as_external_data=external, location=location)


def probe_signal(clips: int, samples: int) -> Tensor:
    """Make test waveforms: a noisy buzz, with a different pitch in each clip."""
    noise = torch.randn(clips, samples, generator=torch.Generator().manual_seed(0))
    cycles = torch.linspace(120, 260, clips)[:, None] * torch.arange(samples) / SAMPLE_RATE
    return 0.2 * (cycles % 1 - 0.5) + 0.01 * noise
