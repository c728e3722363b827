"""Export a model as a folder that predict, detect and embed run without torch."""

import argparse
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from speechbrain_protos.cli.models import add_model_arguments, check_output
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import check_writable

if TYPE_CHECKING:
    from speechbrain_protos.corpora import Clip

_MAX_COMPARED = 500  # clips


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, with_audio=False, with_device=False)
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--output_folder", type=Path, metavar="DIR", help="where to write")
    target.add_argument(
        "--onnx", type=Path, metavar="FILE", help="only a graph from waveforms to probabilities"
    )
    parser.add_argument("--int8", action="store_true", help="a smaller and faster folder")


def run(options: argparse.Namespace) -> None:
    from speechbrain_protos.model.export import export_folder, export_onnx
    from speechbrain_protos.model.folder import load_model

    if options.onnx:
        if options.int8:
            raise InputError("--int8 goes with --output_folder, and not with --onnx.")
        check_output(options.onnx, "onnx")
        model = load_model(options.model, options.trust)
        export_onnx(model, options.onnx)
        output = model.task.output_name
        print(f"Wrote {options.onnx}: waveform [clips, samples] at 16 kHz -> {output}.")
        return
    folder = options.output_folder.resolve()
    _check_folder(folder)
    export_folder(load_model(options.model, options.trust), folder, options.int8)
    size = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
    print(f"Wrote {options.output_folder} ({size:.0f} MB). Its README.md says how to run it.")
    if options.int8:
        print(_agreement(options))


def _check_folder(folder: Path) -> None:
    """Refuse a folder that holds anything but an earlier export, since it is replaced whole."""
    from speechbrain_protos.model.export import FILES
    from speechbrain_protos.runtime.exported import is_exported

    held = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    if folder.is_file() or (held and not (is_exported(folder) and held <= FILES)):
        raise InputError(f"{folder} holds other files. Choose a new or empty --output_folder.")
    check_writable(folder.parent, "output_folder")


def _agreement(options: argparse.Namespace) -> str:
    """Compare the export with the model, on the run's test clips or else on synthetic ones."""
    from speechbrain_protos.corpora.sources import sources_of
    from speechbrain_protos.corpora.synthetic import synthesise_corpus
    from speechbrain_protos.inference.classifier import load_predictor
    from speechbrain_protos.runtime.predictor import Prediction

    with tempfile.TemporaryDirectory() as scratch:
        clips = _clips(Path(options.model).parent / "predictions.csv")
        what = "the run's test clips"
        if not clips:
            clips = _clips(synthesise_corpus(Path(scratch), speakers=5))
            what = "synthetic sounds, since the run's test clips are not here. Try it on yours"
        full, small = (
            load_predictor(source, None, "cpu", options.trust)[0].predict_all(sources_of(clips))
            for source in (options.model, options.output_folder)
        )
        pairs = zip(full, small, strict=True)
        same = [
            a.label == b.label
            for a, b in pairs
            if isinstance(a, Prediction) and isinstance(b, Prediction)
        ]
    return f"It gives the full model's label for {sum(same)} of {len(same)} of {what}."


def _clips(table: Path) -> list["Clip"]:
    from speechbrain_protos.corpora import read_audio_folder

    clips = read_audio_folder(table).clips if table.is_file() else []
    clips = [clip for clip in clips if clip.path.is_file()]
    return clips[:: 1 + len(clips) // _MAX_COMPARED]
