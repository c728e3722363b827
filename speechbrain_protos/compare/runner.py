"""Training objectives × folds × seeds, each in a run folder of its own."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from speechbrain_protos.compare.grid import Finished, RunGrid
from speechbrain_protos.compare.logistic import fit_logistic
from speechbrain_protos.compare.summary import Cell, FinishedRun, Summary, by_clip
from speechbrain_protos.config import nodes
from speechbrain_protos.config.hparams import Hparams, load_hparams
from speechbrain_protos.config.record import RunRecord
from speechbrain_protos.config.settings import SHARED, ObjectiveSettings, Settings
from speechbrain_protos.corpora.splits import folds_of, is_undivided
from speechbrain_protos.distributed import on_main, process_group
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import read_csv, read_json
from speechbrain_protos.model.objectives import objective_named
from speechbrain_protos.model.plan import Plan
from speechbrain_protos.training.encoder import build_encoder
from speechbrain_protos.training.experiment import train_and_score
from speechbrain_protos.training.folder_lock import locked_folder
from speechbrain_protos.training.ignored_settings import overruled
from speechbrain_protos.training.output_folder import started_run_record
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.stored_clips import data_for_run

LOGISTIC = "logistic"
_DEFAULT_FOLDS = 5


class Comparison(RunGrid):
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
        self.path, self.overrides = path, overrides
        self.settings = load_hparams(path, overrides).settings
        super().__init__(self.settings.output_folder, varied, self.settings.noprogressbar)
        self.objectives, self.seeds, self.folds = objectives, seeds, folds
        self.values = values or [None]
        self.shared: dict[str, Any] = {}
        self.defaults: dict[str, Any] | None = None
        self._check_request()

    def _check_request(self) -> None:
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

    def train(self, share: slice) -> None:
        with process_group(self.settings.device, self.settings.distributed_backend):
            self._plan()
            with _quiet_runs():
                super().train(share)

    def confirm(self, cell: Cell) -> None:
        Run(self._hparams(cell), self.data, self.shared)

    def summary(self, finished: Finished, metric: str) -> Summary:
        outcomes = [
            FinishedRun(cell, results, by_clip(read_csv(self.folder(cell) / "predictions.csv")))
            for cell, results in finished.items()
        ]
        return Summary(outcomes, self.cells, self.test_groups, self.varied, metric)

    def _plan(self) -> None:
        # All the runs share their data, so the record of the first that has begun applies to all.
        folder, record = on_main(self._first_run_begun)
        hparams = load_hparams(self.path, self.overrides)
        if record:
            varying = {"factors", "num_folds", "test_fold"}  # these differ from run to run
            self.defaults = {k: v for k, v in record.defaults.items() if k not in varying}
            self.settings = self._load().settings
        self.data = data_for_run(self.settings, folder, record, not self.quiet)
        if self.data.multi_label:
            for objective in self.objectives:
                Plan(self._settings(objective)).check_multi_label()
        self.title = self.data.corpus.name
        # Cross-validate: one test split seldom has enough speakers to tell two objectives apart.
        was_folded = record and record.identity.get("num_folds") and not self.settings.num_folds
        needs_folds = is_undivided(self.data.clips) and "test_fraction" not in hparams.stated
        if needs_folds or was_folded:
            self.overrides = self.overrides | {"num_folds": _DEFAULT_FOLDS}
            self.settings = self._load().settings
        if needs_folds:
            self.data.make_folds(self.settings)
        folds: list[Any] = self.folds or folds_of(self.data.clips) or [None]
        if not self.folds and "test_fold" in self.overrides:
            folds = [self.settings.test_fold]
        groups = np.array(self.data.groups)
        self.test_groups = {}
        for fold in folds:
            splits = self.data.splits(self.settings.model_copy(update={"test_fold": fold}))
            if self.varied and not splits.valid:
                raise InputError("--vary chooses on validation data: set --valid_fraction.")
            self.test_groups[fold] = groups[splits.test]
        longest = max(self.data.clips[index].seconds for index in splits.train)
        has_encoder = any(Plan(self._settings(name)).has_encoder for name in self.objectives)
        if has_encoder and not self.settings.init_from:  # missing weights would fail every run
            build_encoder(self._load(), longest, self.shared)
        seeds = range(self.settings.seed, self.settings.seed + self.seeds)
        affected = [name for name in self.objectives if self._uses_varied(name)]
        self.cells = [
            Cell(objective, fold, seed, value)
            for fold, seed, value, objective in product(folds, seeds, self.values, self.objectives)
            if objective in affected or value is self.values[0]
        ]

    def _first_run_begun(self) -> tuple[Path, RunRecord | None]:
        for folder in sorted(self.output_folder.glob("runs/*")):
            record = started_run_record(folder)
            if record:
                return folder, record
        return self.output_folder, None

    def _load(self, **changes: Any) -> Hparams:
        """Load the hyperparameters with the defaults that the comparison began with."""
        return load_hparams(self.path, self.overrides | changes, defaults=self.defaults)

    def _settings(self, objective: str, **changes: Any) -> Settings:
        # The logistic regression reads the same features as ridge.
        return self._load(
            objective="ridge" if objective == LOGISTIC else objective, **changes
        ).settings

    def _uses_varied(self, objective: str) -> bool:
        if not self.varied or (
            objective == LOGISTIC and self.varied in ObjectiveSettings.model_fields
        ):
            return False
        written = nodes.top_level(self.path.read_text(encoding="utf-8-sig"))
        tried = (self._settings(objective, **{self.varied: value}) for value in self.values)
        return self.varied in nodes.referenced(written) or not all(
            any(self.varied in names for _, names in overruled(settings)) for settings in tried
        )

    def run(self, cell: Cell) -> None:
        with locked_folder(self.folder(cell)):
            run = Run(self._hparams(cell), self.data, self.shared)
            if cell.objective == LOGISTIC:
                examples = run.examples([run.encoder])  # every rank takes part in this
                on_main(lambda: fit_logistic(run, examples))
            else:
                train_and_score(run)

    def _hparams(self, cell: Cell) -> Hparams:
        changes = {
            "objective": "ce" if cell.objective == LOGISTIC else cell.objective,
            "test_fold": cell.fold,
            "seed": cell.seed,
            "noprogressbar": True,
            "output_folder": self.folder(cell),
            **({self.varied: cell.value} if self.varied else {}),
        }
        return self._load(**changes)

    def results(self, cell: Cell) -> dict[str, Any] | None:
        path = self.folder(cell) / "results.json"
        if not path.exists():
            return None
        results = read_json(path)
        epochs = cell.value if self.varied == "number_of_epochs" else self.settings.epochs
        return results if len(results.get("history", ())) in (0, epochs) else None


@contextmanager
def _quiet_runs() -> Iterator[None]:
    """Hide each run's epoch log, and repeated warnings about the data."""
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
