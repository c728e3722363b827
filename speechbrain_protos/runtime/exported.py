"""An exported folder, and the `Backend` that runs its graphs with ONNX Runtime."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from speechbrain_protos.audio import SAMPLE_RATE
from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.migrations.models import EXPORT_FORMAT, upgraded_export
from speechbrain_protos.runtime.backend import DecisionOutput, EncoderOutput
from speechbrain_protos.runtime.spec import ModelSpec

SPEC, DECIDE = "export.json", "decide.onnx"
_BATCH_SAMPLES = 8 * SAMPLE_RATE  # larger batches are no faster, and take more memory


class Graph(BaseModel):
    file: str
    sha256: str
    max_samples: int | None = None  # the longest window that the graph accepts
    data_sha256: str | None = None  # of the weights' file, if they are stored apart


class ExportSpec(ModelSpec):
    """The content of `export.json`."""

    remedy = "Copy it again, or export it anew."

    format: int = EXPORT_FORMAT
    dim: int
    int8: bool
    encode: list[Graph]  # for short windows, and then any for longer ones
    decide: Graph

    @classmethod
    def migrated(cls, content: dict[str, Any]) -> dict[str, Any]:
        return upgraded_export(content)


def is_exported(folder: Path) -> bool:
    """Whether this is an exported folder, even an incomplete one."""
    return (folder / SPEC).exists() or (folder / DECIDE).exists()


def data_file(graph: Path) -> Path:
    """Where a large graph's weights lie, as ONNX's external data."""
    return graph.with_name(f"{graph.name}.data")


class OnnxBackend:
    def __init__(self, folder: Path, spec: ExportSpec):
        self.spec = spec
        self.dim = spec.dim
        graphs = [*spec.encode, spec.decide]
        paths = {g.file: spec.checked(folder / Path(g.file).name, g.sha256) for g in graphs}
        for graph in graphs:
            if graph.data_sha256:
                spec.checked(data_file(paths[graph.file]), graph.data_sha256)
        self._session = cache(lambda name: session(paths[name]))

        if self._session(spec.decide.file).get_inputs()[0].shape[1] != spec.dim:
            raise spec.damaged(folder / SPEC, "its dim is not the model's")
        classes = self.decide(np.zeros((1, spec.dim), np.float32)).logits.shape[1]
        if not classes == len(spec.labels) == len(set(spec.labels)):
            raise spec.damaged(folder / SPEC, f"it needs {classes} different labels")

    def encode_waveform(self, windows: Sequence[np.ndarray]) -> EncoderOutput:
        """Encode the windows in batches of equal length, since a graph takes no padding."""
        alike = defaultdict(list)
        for row, wav in enumerate(windows):
            alike[len(wav)].append(row)
        order, parts = [], []
        for length, rows in alike.items():
            graph = next(g for g in self.spec.encode if length <= (g.max_samples or length))
            size = max(1, _BATCH_SAMPLES // max(1, length))
            for first in range(0, len(rows), size):
                batch = np.array([windows[row] for row in rows[first : first + size]], np.float32)
                parts.append(self._session(graph.file).run(None, {"waveform": batch}))
            order += rows
        return EncoderOutput(
            *(np.concatenate(part)[np.argsort(order)] for part in zip(*parts, strict=True))
        )

    def decide(self, embeddings: np.ndarray) -> DecisionOutput:
        outputs = self._session(self.spec.decide.file).run(None, {"embeddings": embeddings})
        return DecisionOutput(*outputs)


def session(path: Path) -> Any:
    """Open an ONNX Runtime session on the process's cores, or with OMP_NUM_THREADS threads."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _thread_count()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_mem_pattern = False  # it would keep a plan, and its memory, for every length
    try:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors share no base class
        raise InputError(
            f"ONNX Runtime {onnxruntime.__version__} cannot load {path}: {first_line(error)}"
        ) from None


def _thread_count() -> int:
    """Count the cores that this process may use. By default, ONNX Runtime would take them all."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
