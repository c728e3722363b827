"""Training objectives × folds × seeds, each in a run folder of its own."""

import csv
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from tqdm import tqdm

from speechbrain_protos.compare.logistic import fit_logistic
from speechbrain_protos.compare.summary import Cell, Outcome, summarise
from speechbrain_protos.compare.tables import write_tables
from speechbrain_protos.config.hparams import Hparams, load_hparams
from speechbrain_protos.config.settings import SHARED, Settings
from speechbrain_protos.corpora.splits import folds_of, groups_of, is_undivided
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.distributed import on_main, process_group, rank
from speechbrain_protos.errors import InputError, first_line
from speechbrain_protos.files import read_json
from speechbrain_protos.model.objectives import objective_named
from speechbrain_protos.training.encoder import build_encoder
from speechbrain_protos.training.output_folder import OtherRun, occupied
from speechbrain_protos.training.publish import publish
from speechbrain_protos.training.run import Run

logger = logging.getLogger(__name__)

LOGISTIC = "logistic"
_DEFAULT_FOLDS = 5


class Comparison:
    """The runs share their splits and, seed by seed, their initial weights and batch order."""

    def __init__(
        self,
        path: Path,
        overrides: dict[str, Any],
        objectives: list[str],
        seeds: int,
        folds: list[int],
        varied: str,
        values: list[Any],
    ):
        self.path, self.overrides, self.varied = path, overrides, varied
        self.settings = load_hparams(path, overrides).settings
        self.objectives, self.seeds, self.folds = objectives, seeds, folds
        self.values = values or [None]
        self.failures: dict[Cell, str] = {}
        self.shared: dict[str, Any] = {}
        self._check_request()

    def _check_request(self) -> None:
        if not self.objectives or self.seeds < 1:
            raise InputError("A comparison needs at least one objective and one seed.")
        for name in set(self.objectives) - {LOGISTIC}:
            objective_named(name)
        if LOGISTIC in self.objectives and not self.settings.freeze:
            raise InputError("The logistic baseline needs a frozen encoder: pass --freeze True.")
        if self.varied:
            for value in self.values:
                load_hparams(self.path, {**self.overrides, self.varied: value})
            if self.varied in Settings.names(SHARED) or self.varied not in Settings.model_fields:
                raise InputError(
                    f"{self.varied} cannot be varied: the runs share their data and encoder."
                )

    def train(self, shard: int, shards: int) -> None:
        """Do this shard's unfinished runs. One that fails is noted, and the others go on."""
        with process_group(self.settings.device, self.settings.distributed_backend):
            self._plan()
            own = self.cells[shard::shards]
            waiting = [cell for cell in own if self._results(cell) is None]
            quiet = self.settings.noprogressbar or rank() > 0
            with _quiet_runs():
                for cell in own:
                    if cell not in waiting:  # its folder must hold this very run
                        Run(self._hparams(cell), self.data, self.shared)
                done = len(own) - len(waiting)
                for cell in tqdm(
                    waiting, "Runs", len(own), initial=done, unit="run", disable=quiet
                ):
                    self._train_one(cell)
            self.is_main = rank() == 0

    def conclude(self, is_shard: bool) -> str:
        """Write the tables, and return them as text."""
        if not self.is_main:
            return ""
        results = {cell: self._results(cell) for cell in self.cells}
        missing = [cell for cell in self.cells if results[cell] is None]
        if is_shard and missing and not self.failures:
            return (
                f"This share is done, and {len(missing)} runs of other shares are not. The last to "
                "finish writes the tables; so does the same command without --shard."
            )
        outcomes = [Outcome(c, r, self._correct(c)) for c, r in results.items() if r is not None]
        summary = summarise(outcomes, self.cells, self.test_groups, self.varied)
        text = write_tables(summary, self.data.corpus.name, self.settings.output_folder)
        if missing:
            print(text)
            reasons = "".join(f"\n  {self._folder(c)}: {why}" for c, why in self.failures.items())
            raise InputError(
                f"{len(missing)} of {len(self.cells)} runs are not finished, and the tables leave "
                f"them out. The same command tries them again.{reasons}"
            )
        return text

    def _plan(self) -> None:
        self.data = Data(self.settings, progress=not self.settings.noprogressbar)
        # One held-out fifth seldom has enough speakers to tell two objectives apart.
        if is_undivided(self.data.clips) and "test_fraction" not in self.settings.model_fields_set:
            self.overrides = self.overrides | {"num_folds": _DEFAULT_FOLDS}
            self.settings = load_hparams(self.path, self.overrides).settings
            self.data.make_folds(self.settings)
        folds: list[Any] = self.folds or folds_of(self.data.clips) or [None]
        if not self.folds and "test_fold" in self.overrides:
            folds = [self.settings.test_fold]
        groups = np.array(groups_of(self.data.clips))
        self.test_groups = {}
        for fold in folds:
            splits = self.data.splits(self.settings.model_copy(update={"test_fold": fold}))
            if self.varied and not splits.valid:
                raise InputError("--vary chooses on validation data: set --valid_fraction.")
            self.test_groups[fold] = groups[splits.test]
        longest = max(self.data.clips[index].seconds for index in splits.train)
        if not self.settings.init_from:  # missing weights would fail every run alike
            build_encoder(load_hparams(self.path, self.overrides), longest, self.shared)
        seeds = range(self.settings.seed, self.settings.seed + self.seeds)
        self.cells = [
            Cell(objective, fold, seed, value)
            for fold, seed, value, objective in product(folds, seeds, self.values, self.objectives)
        ]

    def _train_one(self, cell: Cell) -> None:
        try:
            with occupied(self._folder(cell)):
                run = Run(self._hparams(cell), self.data, self.shared)
                if cell.objective == LOGISTIC:
                    run.cache(run.encoder)  # every rank takes part in this
                    on_main(lambda: fit_logistic(run))
                else:
                    trained = run.fit()
                    on_main(lambda: publish(run, trained, scores_only=True))
        except OtherRun:
            raise
        except Exception as error:
            self.failures[cell] = first_line(error)
            unexpected = not isinstance(error, InputError)
            logger.warning("%s failed: %s", self._folder(cell).name, error, exc_info=unexpected)

    def _folder(self, cell: Cell) -> Path:
        parts = [
            cell.objective,
            *[f"fold{cell.fold}"] * (cell.fold is not None),
            f"seed{cell.seed}",
        ]
        if self.varied:
            parts.append(quote(f"{self.varied}={cell.value}", safe="="))
        return self.settings.output_folder / "runs" / "_".join(parts)

    def _hparams(self, cell: Cell) -> Hparams:
        own = {
            "objective": "ce" if cell.objective == LOGISTIC else cell.objective,
            "test_fold": cell.fold,
            "seed": cell.seed,
            "noprogressbar": True,
            "output_folder": self._folder(cell),
            **({self.varied: cell.value} if self.varied else {}),
        }
        return load_hparams(self.path, self.overrides | own)

    def _results(self, cell: Cell) -> dict[str, Any] | None:
        """A finished run's `results.json`."""
        path = self._folder(cell) / "results.json"
        if not path.exists():
            return None
        results = read_json(path)
        epochs = cell.value if self.varied == "number_of_epochs" else self.settings.epochs
        return results if cell.objective == LOGISTIC or len(results["history"]) == epochs else None

    def _correct(self, cell: Cell) -> np.ndarray:
        with (self._folder(cell) / "predictions.csv").open(encoding="utf-8", newline="") as file:
            return np.array([int(row["correct"]) for row in csv.DictReader(file)])


@contextmanager
def _quiet_runs() -> Iterator[None]:
    """Keep each run's epochs, and the data's warnings over again, off the screen."""
    levels = {
        "speechbrain.utils.train_logger": logging.WARNING,
        "speechbrain_protos.training": logging.WARNING,
        "speechbrain_protos.data": logging.ERROR,
    }
    before = {name: logging.getLogger(name).level for name in levels}
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
    try:
        yield
    finally:
        for name, level in before.items():
            logging.getLogger(name).setLevel(level)
