"""What a command shows: progress on standard error, and mendable errors with no traceback."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from speechbrain_protos.errors import InputError

# Importing torch makes a million objects that live on. By default, searching them again and again
# for cycles takes a fifth of a command's start.
_GC_THRESHOLDS = 50_000, 20, 100


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        if os.environ.get("RANK", "0") == "0":
            tqdm.write(prefix + record.getMessage(), sys.stderr)


@contextmanager
def console() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # escape what the terminal can't encode
        sys.stdout.reconfigure(errors="backslashreplace")
    # SpeechBrain warns on import about torchvision, which we don't use.
    logging.getLogger("speechbrain.utils.train_logger").addFilter(_is_not_about_torchvision)
    logger = logging.getLogger("speechbrain_protos")
    handler = _Handler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    thresholds = gc.get_threshold()
    gc.set_threshold(*_GC_THRESHOLDS)
    try:
        yield
    except BrokenPipeError:  # as in `predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (InputError, OSError) as error:
        print_error(error)
        sys.exit(1)
    except KeyboardInterrupt as interruption:
        print(str(interruption) or "Interrupted.", file=sys.stderr)
        sys.exit(128 + getattr(interruption, "number", signal.SIGINT))
    finally:
        logger.removeHandler(handler)
        gc.set_threshold(*thresholds)
        atexit.register(gc.freeze)  # or Python searches them all once more as it ends


def _is_not_about_torchvision(record: logging.LogRecord) -> bool:
    return "torchvision" not in record.getMessage()


def print_error(error: Exception) -> None:
    rank = os.environ.get("RANK", "0")
    where = "" if rank == "0" else f" on rank {rank}"
    print(f"error{where}: {error}", file=sys.stderr)
