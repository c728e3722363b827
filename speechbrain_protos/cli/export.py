"""Export a model as one ONNX file, from waveforms to probabilities."""

import argparse
from pathlib import Path

from speechbrain_protos.cli.models import add_model_arguments, check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, with_audio=False, with_device=False)
    parser.add_argument("--onnx", type=Path, metavar="FILE", required=True, help="where to write")


def run(options: argparse.Namespace) -> None:
    from speechbrain_protos.model.export import export_onnx
    from speechbrain_protos.model.folder import load_model

    check_output(options.onnx, "onnx")
    export_onnx(*load_model(options.model, options.trust), options.onnx)
    print(f"Wrote {options.onnx}: waveform [clips, samples] at 16 kHz -> probabilities.")
