"""Write recordings' embeddings into a NumPy file, as the arrays `paths` and `embeddings`."""

import argparse
import sys
import tempfile
from pathlib import Path

from speechbrain_protos.cli.console import print_error
from speechbrain_protos.cli.models import (
    add_model_arguments,
    audio_files,
    check_output,
    load_classifier,
)
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import atomic_file

EMBEDDINGS_FORMAT = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--output", type=Path, metavar="FILE.npz", required=True)


def run(options: argparse.Namespace) -> None:
    import numpy as np
    from tqdm import tqdm

    files, output, paths = audio_files(options.files), options.output, []
    if output.suffix != ".npz":
        raise InputError(f"--output must end in .npz, and {output} does not.")
    check_output(output, "output")
    answers = load_classifier(options).predict_files(files)
    progress = tqdm(files, "Embedding", unit="file", disable=None)
    with tempfile.TemporaryFile(dir=output.parent) as rows:  # so that memory stays bounded
        for path, answer in zip(progress, answers, strict=True):
            if isinstance(answer, InputError):
                print_error(answer)
            else:
                paths.append(str(path))
                rows.write(answer.embedding.tobytes())
        if paths:
            rows.flush()
            embeddings = np.memmap(rows, np.float32, "r").reshape(len(paths), -1)
            with atomic_file(output) as partial:
                np.savez(partial, paths=paths, embeddings=embeddings, format=EMBEDDINGS_FORMAT)
            print(f"Wrote {output}: {len(paths)} embeddings of {embeddings.shape[1]} dimensions.")
    if len(paths) < len(files):
        sys.exit(1)
