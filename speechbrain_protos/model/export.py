"""Export a model to run without torch, as a folder for `Classifier` or as one ONNX file."""

import json
import math
import shutil
import tempfile
from bisect import bisect_right
from pathlib import Path

import torch
from torch import Tensor

from speechbrain_protos import runtime
from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.files import (
    atomic_folder,
    file_digest,
    markdown_text,
    write_text,
    writing,
)
from speechbrain_protos.model import tracing
from speechbrain_protos.model.model import Model
from speechbrain_protos.model.network import Network
from speechbrain_protos.model.tracing import probe_signal
from speechbrain_protos.runtime.backend import DecisionOutput, EncoderOutput
from speechbrain_protos.runtime.exported import DECIDE, SPEC, ExportSpec, Graph, data_file
from speechbrain_protos.runtime.spec import ModelSpec

_ENCODER_FILES = "encode.onnx", "encode_long.onnx"
FILES = {*_ENCODER_FILES, DECIDE, SPEC, "requirements.txt", "README.md"}
FILES |= {data_file(Path(name)).name for name in _ENCODER_FILES}
_LONGEST_SECONDS = 30  # the longest input of a single-file export
_TRIED = [(1, 7_001), (3, 16_000), (2, 100_003)]  # (batch size, samples) of the test inputs
_REQUIREMENTS = Path(runtime.__file__).with_name("requirements.txt")
_README = """\
# An audio model that runs without torch

It knows: {labels}.

PACKAGE is speechbrain-protos: its wheel, its checkout or its git URL. In this folder, run:

```sh
pip install -r requirements.txt && pip install --no-deps PACKAGE
python -m speechbrain_protos predict . clip.wav --reject
python -m speechbrain_protos detect . recording.wav
ffmpeg -loglevel error -f alsa -i default -f wav - | python -m speechbrain_protos detect . -
```

In Python, `speechbrain_protos.Classifier(FOLDER).predict("clip.wav")` gives the same answer.

The graphs are not enough alone: the package finds the sound in a recording, rejects unknown sounds
and merges events, with the settings in `{spec}`. Exported by {written_by}{int8}.
"""


def export_folder(model: Model, folder: Path, int8: bool) -> None:
    """Write the folder atomically, and only if every graph agrees with torch."""
    network, description = model.network, model.description
    with tracing.exporting(network), atomic_folder(folder) as partial:
        # An encoder takes another path for a window that it must cut in pieces.
        longest = math.ceil(description.whole_seconds * SAMPLE_RATE)
        in_one_piece = _most_in_one_piece(network, longest)
        encoders = [_encoder_graph(network, partial / _ENCODER_FILES[0], int8, 0, in_one_piece)]
        if in_one_piece < longest:
            path = partial / _ENCODER_FILES[1]
            encoders.append(_encoder_graph(network, path, int8, in_one_piece + 1, longest))
        encoders[-1].max_samples = None

        points = network.encode_waveform(probe_signal(5, SAMPLE_RATE)).embeddings
        names = ["embeddings", *DecisionOutput._fields]
        path = partial / DECIDE
        tracing.save(tracing.trace(network, Network.decision_output, points[:2], names), path)
        tracing.check(path, network, Network.decision_output, [points[:1], points])

        spec = ExportSpec(
            **description.model_dump(include={*ModelSpec.model_fields} - {"format", "written_by"}),
            dim=network.architecture.dim,
            int8=int8,
            encode=encoders,
            decide=Graph(file=DECIDE, sha256=file_digest(path)),
        )
        spec.write(partial / SPEC, folder)
        shutil.copyfile(_REQUIREMENTS, partial / _REQUIREMENTS.name)
        labels = ", ".join(map(markdown_text, spec.labels))
        how = ", with 8-bit weights" if int8 else ""
        text = _README.format(labels=labels, spec=SPEC, written_by=spec.written_by, int8=how)
        write_text(partial / "README.md", text)


def export_onnx(model: Model, path: Path) -> None:
    """Write one graph, from whole waveforms to answers."""
    network, description = model.network, model.description

    def probabilities(network: Network, waveform: Tensor) -> tuple[Tensor]:
        return (network.task.probabilities(network.encode_waveform(waveform).logits),)

    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = tempfile.TemporaryDirectory(prefix=".", dir=path.parent)
    with scratch, tracing.exporting(network), writing(path.parent):
        partial = Path(scratch.name, path.name)  # a graph names its data file after itself
        names = ["waveform", model.task.output_name]
        max_samples = _LONGEST_SECONDS * SAMPLE_RATE
        graph = tracing.trace(
            network, probabilities, probe_signal(2, 24_000), names, max=max_samples
        )
        graph.metadata_props.add(key="labels", value=json.dumps(description.labels))
        if description.thresholds:
            graph.metadata_props.add(key="thresholds", value=json.dumps(description.thresholds))
        graph.metadata_props.add(key="sample_rate", value=str(SAMPLE_RATE))
        tracing.save(graph, partial)
        tracing.check(partial, network, probabilities, (probe_signal(*s) for s in _TRIED), 1e-3)
        if data_file(partial).exists():
            data_file(partial).replace(data_file(path))
        partial.replace(path)


def _encoder_graph(
    network: Network, path: Path, int8: bool, min_samples: int, max_samples: int
) -> Graph:
    """Export the encoder graph for windows of `min_samples` to `max_samples` samples."""
    example = probe_signal(2, min(max_samples, min_samples + 24_000))
    names = ["waveform", *EncoderOutput._fields]
    widths = {"max": max_samples} | ({"min": min_samples} if min_samples else {})
    model = tracing.with_fast_spectra(
        tracing.trace(network, Network.encoder_output, example, names, **widths)
    )
    tracing.save(model, path)
    sizes = [
        (1, max_samples),
        *(
            (clips, n)
            for clips, n in [(1, min_samples), *_TRIED]
            if min_samples <= n <= max_samples and n
        ),
    ]
    tracing.check(path, network, Network.encoder_output, (probe_signal(*size) for size in sizes))
    if int8:
        tracing.save(tracing.in_int8(path, network), path)
    data = file_digest(data_file(path)) if data_file(path).exists() else None
    return Graph(
        file=path.name, sha256=file_digest(path), max_samples=max_samples, data_sha256=data
    )


def _most_in_one_piece(network: Network, longest: int) -> int:
    """The most samples, up to `longest`, that the encoder takes without cutting them."""
    encoder = network.encoder
    if encoder.max_frames is None or encoder.pads_to_max_frames:
        return longest

    def frames(samples: int) -> int:
        return encoder.front_end(torch.zeros(1, samples)).shape[1]

    return bisect_right(range(longest + 1), encoder.max_frames, encoder.min_samples, key=frames) - 1
