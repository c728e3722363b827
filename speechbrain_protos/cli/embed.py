"""Write the embeddings of recordings, or of any data that evaluate reads, into a NumPy file.

Its arrays are `paths`, `embeddings`, `labels` (empty where there is none), `starts` and `ends`.
"""

import argparse
import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speechbrain_protos.cli.models import (
    FileLoop,
    add_model_arguments,
    add_reading_arguments,
    audio_files,
    check_output,
    reading_options,
)
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import atomic_file
from speechbrain_protos.migrations.results import EMBEDDINGS_FORMAT

if TYPE_CHECKING:
    from speechbrain_protos.corpora import Clip


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--output", type=Path, metavar="FILE.npz", required=True)
    add_reading_arguments(parser)


def run(options: argparse.Namespace) -> None:
    import numpy as np

    from speechbrain_protos.corpora.manifest import in_seconds
    from speechbrain_protos.corpora.sources import sources_of
    from speechbrain_protos.inference.classifier import load_predictor, warn_of

    clips = [c for name in options.files for c in _clips(name, options)]
    output = options.output
    if output.suffix != ".npz":
        raise InputError(f"--output must end in .npz, and {output} does not.")
    check_output(output, "output")
    predictor, _ = load_predictor(options.model, None, options.device, options.trust)
    answers = predictor.predict_all(sources_of(clips))
    done = []
    with (
        FileLoop("Embedding", prints_rows=False) as loop,
        tempfile.TemporaryFile(dir=output.parent) as rows,  # so that memory stays bounded
    ):
        for clip, answer in loop.each(clips, lambda _: [next(answers)]):
            warn_of(clip.path, answer)
            done.append(in_seconds(clip))
            rows.write(answer.embedding.tobytes())
        if not done:
            return
        rows.flush()
        embeddings = np.memmap(rows, np.float32, "r").reshape(len(done), -1)
        with atomic_file(output) as partial:
            np.savez(
                partial,
                paths=[str(clip.path) for clip in done],
                embeddings=embeddings,
                labels=[clip.label for clip in done],
                starts=[clip.start for clip in done],
                ends=[math.nan if clip.end is None else clip.end for clip in done],
                format=EMBEDDINGS_FORMAT,
            )
        print(f"Wrote {output}: {len(done)} embeddings of {embeddings.shape[1]} dimensions.")


def _clips(name: str, options: argparse.Namespace) -> list["Clip"]:
    """List the clips of one argument. Whole files in a folder keep their order and typed paths."""
    from speechbrain_protos.audio import find_audio, is_audio
    from speechbrain_protos.corpora import Clip, read_audio_folder
    from speechbrain_protos.corpora.times import UnknownTimes

    path, how = Path(name), reading_options(options)
    if not path.is_dir() and (is_audio(path) or not path.exists()):
        return [Clip(path, "")]
    if not (path.is_dir() and find_audio(path)):
        return _listed(path, how)
    try:
        corpus = read_audio_folder(path, **how)
    except UnknownTimes:
        raise
    except InputError:  # then it is just a folder of recordings
        return [Clip(file, "") for file in audio_files([name])]
    if any(clip.start or clip.end is not None for clip in corpus.clips):
        return corpus.accepted_clips(warns=False)
    labels = {clip.path.resolve(): clip.label for clip in corpus.clips}
    return [Clip(file, labels.get(file.resolve(), "")) for file in audio_files([name])]


def _listed(path: Path, how: dict[str, Any]) -> list["Clip"]:
    """The clips of a table, which needs no labels."""
    from speechbrain_protos.corpora.audio_folder import read_any_layout, read_audio_folder
    from speechbrain_protos.corpora.columns import NoLabels
    from speechbrain_protos.corpora.manifest import UNLABELLED

    try:
        corpus = read_audio_folder(path, **{"label_separator": ";"} | how, one_class=True)
    except NoLabels:
        if "label_column" in how:
            raise
        corpus = read_any_layout(path, UNLABELLED, how.get("data_root"), one_class=True)
        corpus.clips = [replace(clip, label="") for clip in corpus.clips]
    return corpus.accepted_clips(warns=False)
