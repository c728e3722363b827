"""The base of every comparison: distribute its runs, continue past failures, write the tables."""

import gc
import logging
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from tqdm import tqdm

from speechbrain_protos.compare.summary import TRIALS_EER, Cell, FinishedRun, Summary
from speechbrain_protos.compare.tables import write_tables
from speechbrain_protos.compare.trials import TrialList
from speechbrain_protos.config.record import OtherRun
from speechbrain_protos.distributed import on_main, rank, world_size
from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.training.folder_lock import FolderLock

logger = logging.getLogger(__name__)

Finished = dict[Cell, dict[str, Any]]
"""Each finished run's `results.json`."""


class RunGrid:
    """A subclass sets `cells` and `title`, and says how to do and read one run."""

    cells: list[Cell]
    title: str

    def __init__(self, output_folder: Path, varied: str, quiet: bool):
        self.output_folder, self.varied, self.quiet = output_folder, varied, quiet
        self.failures: dict[Cell, str] = {}
        self.is_main = True
        self.trials: TrialList | None = None  # if given, each run's model is scored on them

    def run(self, cell: Cell) -> None:
        raise NotImplementedError

    def confirm(self, cell: Cell) -> None:
        """Raise `OtherRun` unless a finished run is the very one that was asked for."""
        raise NotImplementedError

    def results(self, cell: Cell) -> dict[str, Any] | None:
        """Return a run's results, or None until it is finished."""
        raise NotImplementedError

    def model_folder(self, cell: Cell) -> Path:
        raise NotImplementedError

    def finished_runs(self) -> dict[Cell, dict[str, Any]]:
        results = {cell: self.results(cell) for cell in self.cells}
        return {cell: found for cell, found in results.items() if found}

    def summary(self, finished: Finished, metric: str) -> Summary:
        raise NotImplementedError

    def train(self, share: slice) -> None:
        """Do this share's unfinished runs, except those that another process is doing."""
        self.is_main = rank() == 0
        rank_cells = self.cells[share]
        waiting = on_main(lambda: [cell for cell in rank_cells if self.results(cell) is None])
        done = len(rank_cells) - len(waiting)
        quiet = self.quiet or not self.is_main
        # Hide the objects that exist now, such as torch's own, so that `_free_networks` is quick.
        gc.freeze()
        try:
            for cell in rank_cells:
                if cell not in waiting:
                    self.confirm(cell)
                    _free_networks()
            runs = tqdm(waiting, "Runs", len(rank_cells), initial=done, unit="run", disable=quiet)
            for cell in runs:
                self._attempt(cell)
                _free_networks()
        finally:
            gc.unfreeze()

    def _attempt(self, cell: Cell) -> None:
        folder = self.folder(cell)
        lock = FolderLock(folder / ".compare.lock")

        def take() -> bool:
            folder.mkdir(parents=True, exist_ok=True)
            if not lock.acquire():
                logger.info("%s is left to the process that is doing it.", folder.name)
                return False
            return self.results(cell) is None

        try:
            if on_main(take):
                self.run(cell)
                on_main(lambda: self.trial_scores(cell))
        except Exception as error:
            # The other ranks may be waiting for this one, in the middle of the run.
            if isinstance(error, OtherRun) or world_size() > 1:
                raise
            self.failures[cell] = first_line(error)
            unexpected = not isinstance(error, InputError)
            logger.warning("%s failed: %s", folder.name, error, exc_info=unexpected)
        finally:
            lock.release()

    def trial_scores(self, cell: Cell) -> dict[str, Any] | None:
        if self.trials is None:
            return None
        if not self.model_folder(cell).is_dir():
            raise OtherRun(
                f"--trials needs each run's model, and {self.folder(cell)} left none. Its log says "
                "why. The finished runs are kept."
            )
        return self.trials.scores_of(self.model_folder(cell))

    def finished_run(
        self, cell: Cell, results: dict[str, Any], by_clip: dict[str, np.ndarray]
    ) -> FinishedRun:
        """With its scores on any trials."""
        trials = self.trial_scores(cell)
        if trials:
            results = results | {
                "test": results["test"] | {TRIALS_EER: trials["eer"]},
                "trials": trials,
            }
            by_clip = by_clip | {TRIALS_EER: np.array(trials.pop("errors"))}
        return FinishedRun(cell, results, by_clip)

    def conclude(self, is_shard: bool, metric: str) -> str:
        """Write the tables, and return them as text."""
        if not self.is_main:
            return ""
        finished = self.finished_runs()
        missing = len(self.cells) - len(finished)
        if is_shard and missing and not self.failures:
            return (
                f"This share is done, and {missing} runs of other shares are not. The last to "
                "finish writes the tables; so does the same command without --shard."
            )
        text = write_tables(self.summary(finished, metric), self.title, self.output_folder)
        if missing:
            print(text)
            reasons = "".join(f"\n  {self.folder(c)}: {why}" for c, why in self.failures.items())
            raise InputError(
                f"{missing} of {len(self.cells)} runs are not finished, and the tables leave "
                f"them out. The same command tries them again.{reasons}"
            )
        return text

    def folder(self, cell: Cell) -> Path:
        parts = [cell.objective] if cell.fold is None else [cell.objective, f"fold{cell.fold}"]
        parts.append(f"seed{cell.seed}")
        if self.varied:
            parts.append(self.value_name(cell.value))
        return self.output_folder / "runs" / "_".join(parts)

    def value_name(self, value: Any) -> str:
        """The varied value, as a part of a folder's name."""
        return quote(f"{self.varied}={value}", safe="=")


def _free_networks() -> None:
    """A run's parts refer to each other, so only the collector frees them, and it sees no GPU."""
    gc.collect()
