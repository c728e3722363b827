"""Comparing objectives in someone else's recipe: each run is a `swap` in a process of its own."""

import logging
import re
import signal
import subprocess
import sys
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from speechbrain_protos.compare.grid import Finished, RunGrid
from speechbrain_protos.compare.summary import Cell, Summary, by_clip
from speechbrain_protos.config.record import OtherRun, refuse_changes
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import file_digest, read_csv, read_json, read_versioned, write_json
from speechbrain_protos.migrations.swaps import LAUNCH_FORMAT
from speechbrain_protos.swap.options import FLAGS, SwapOptions, no_such_key
from speechbrain_protos.swap.record import RECORD
from speechbrain_protos.swap.results import clip_key

logger = logging.getLogger(__name__)

_ERROR = re.compile(r"error: (.+)|(?:\[rank\d+\]: )?([\w.]+Error\b.*)")


class RecipeComparison(RunGrid):
    """Compares swaps. `options` has their options for each objective and value of `varied`."""

    def __init__(
        self,
        recipe: list[str],
        output_folder: Path,
        options: dict[tuple[str, Any], SwapOptions],
        seeds: range,
        varied: str,
        ranks: int,
        quiet: bool,
    ):
        super().__init__(output_folder.resolve(), varied, quiet)
        self.recipe, self.options, self.ranks = recipe, options, ranks
        self.cells = [
            Cell(name, None, seed, value) for seed, (name, value) in product(seeds, options)
        ]
        files = [Path(word) for word in recipe[:2] if Path(word).is_file()]
        self.title = ", ".join("/".join(path.resolve().parts[-2:]) for path in files)
        self.digests = {path.name: file_digest(path)[:12] for path in files}
        self.warned = False

    def value_name(self, value: Any) -> str:
        return super().value_name(value).replace("=", "-")  # SpeechBrain reads = as a space

    def run(self, cell: Cell) -> None:
        folder = self.folder(cell)
        if any(folder.rglob("CKPT*")):
            self.confirm(cell)
        self._write_launch(cell, finished=False)
        log = folder / "output.txt"
        if launch(self._arguments(cell), log, self.ranks):
            cause = _cause(log)
            if cause == no_such_key("seed"):
                raise OtherRun(
                    "The recipe has no hyperparameter seed, so the seed doesn't change its run and "
                    "there is no verdict. Add `seed: 0` at the top of its YAML, and then "
                    "`__set_seed: !apply:speechbrain.utils.seed_everything [!ref <seed>]`."
                )
            raise InputError(f"{cause} (see {log})")
        if not (folder / "protos/results.json").exists():
            raise OtherRun(f"The recipe left no results in {folder}: it must validate or test.")
        if not any(folder.rglob(RECORD)) and "--debug" not in self.recipe:
            raise OtherRun(
                "The recipe keeps its checkpoints outside its output_folder, so the runs would "
                "resume from each other. Pass --save_folder '!ref <output_folder>/save'."
            )
        if self.varied and not read_json(folder / "protos/results.json")["valid"]:
            raise OtherRun("--vary needs a recipe with both a validation and a test stage.")
        self._write_launch(cell, finished=True)
        obstacle = "" if self.warned else _why_no_verdict(self.finished_runs())
        if obstacle:
            self.warned = True
            logger.warning("%s", obstacle)

    def _arguments(self, cell: Cell) -> list[str]:
        options = self.options[cell.objective, cell.value]
        cache = ["--cache_folder", options.cache_folder] if options.cache_folder else []
        run_flags = ["--seed", str(cell.seed), "--output_folder", str(self.folder(cell))]
        return ["swap", *(options.flags() or ()), *cache, *self._recipe(cell), *run_flags]

    def _recipe(self, cell: Cell) -> list[str]:
        is_varied = self.varied and self.varied not in FLAGS
        return [*self.recipe, *([f"--{self.varied}", cell.value] if is_varied else [])]

    def _identity(self, cell: Cell) -> dict[str, Any]:
        flags = self.options[cell.objective, cell.value].flags() or []
        words = {"the swap's options": flags, "the recipe's arguments": self._recipe(cell)[2:]}
        return {name: " ".join(value) for name, value in words.items()} | self.digests

    def _write_launch(self, cell: Cell, finished: bool) -> None:
        content = {"format": LAUNCH_FORMAT, "identity": self._identity(cell), "finished": finished}
        write_json(self.folder(cell) / "launch.json", content)

    def _read_launch(self, cell: Cell) -> dict[str, Any]:
        path = self.folder(cell) / "launch.json"
        return read_versioned(path, dict, LAUNCH_FORMAT, "Delete it.") if path.exists() else {}

    def confirm(self, cell: Cell) -> None:
        now = self._identity(cell)
        before = dict.fromkeys(now) | self._read_launch(cell).get("identity", {})
        refuse_changes(self.folder(cell), before, now)

    def results(self, cell: Cell) -> dict[str, Any] | None:
        path = self.folder(cell) / "protos/results.json"
        is_finished = self._read_launch(cell).get("finished")
        return read_json(path) if is_finished and path.exists() else None

    def model_folder(self, cell: Cell) -> Path:
        return self.folder(cell) / "protos/model"

    def summary(self, finished: Finished, metric: str) -> Summary:
        outcomes = []
        groups = np.array([])
        for cell, results in finished.items():
            scores, groups = _read_predictions(self.folder(cell) / "protos/predictions.csv")
            outcomes.append(self.finished_run(cell, results, scores))
        summary = Summary(
            outcomes,
            self.cells,
            {None: groups},
            self.varied,
            metric,
            self.trials,
            _why_no_verdict(finished),
        )
        if any(results["stage"] == "valid" for results in finished.values()):
            summary.notes.append("The recipe has no test stage: its last validation stands in.")
        if len(set(groups)) == len(groups):
            summary.notes.append(
                "The recipe's manifest names no speakers, so clips count as independent."
            )
        starts = {(c.seed, c.value, results["first_batch"]) for c, results in finished.items()}
        if len(starts) > len({(cell.seed, cell.value) for cell in finished}):
            summary.notes.append("Runs with the same seed did not start exactly alike.")
        return summary


def launch(arguments: list[str], log: Path, ranks: int) -> int:
    """Run one of our commands, and return its exit status. It is stopped when we are."""
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local_addr", "127.0.0.1"]
    launcher = [*torchrun, f"--nproc_per_node={ranks}"] if ranks > 1 else []
    command = [sys.executable, *launcher, "-m", "speechbrain_protos", *arguments]
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            return process.wait()
        finally:
            process.terminate()
            signal.signal(signal.SIGTERM, previous)


def _cause(log: Path) -> str:
    """Find our message or the first exception in a log. Later ones come from other ranks."""
    last = "The recipe stopped without a word"
    with log.open(encoding="utf-8", errors="replace") as file:
        for line in filter(None, map(str.strip, file)):
            found = _ERROR.match(line)
            if found:
                return found[1] or found[2]
            last = line
    return last


def _why_no_verdict(finished: Finished) -> str:
    """Explain why these runs can't be compared, if they can't."""
    if len({results["data"]["fingerprint"] for results in finished.values()}) > 1:
        return (
            "There is no verdict, because the runs do not share their test clips. If the recipe "
            "splits its data by the seed, prepare its manifests once and give them to every run."
        )
    starts = {(c.objective, c.value, results["first_batch"]) for c, results in finished.items()}
    if len(starts) < len(finished):
        return (
            "There is no verdict, because the seed does not change the recipe's run. Its YAML must "
            "pass its seed to speechbrain.utils.seed_everything before it makes the models."
        )
    return ""


def _read_predictions(path: Path) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each clip's scores and group, in an order that doesn't depend on the recipe's loader."""

    def order(row: dict[str, str]) -> tuple:
        key = clip_key(Path(row["path"]), float(row.get("start", 0)), row["label"])
        return key, row["path"], row["id"]

    rows = sorted(read_csv(path), key=order)
    groups = [row["group"] or f"clip {row['id']}" for row in rows]
    return by_clip(rows), np.unique(groups, return_inverse=True)[1]
