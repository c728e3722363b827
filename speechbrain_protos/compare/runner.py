"""Training objectives × folds × seeds, each in a run folder of its own."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from speechbrain_protos.audit.findings import Audit
from speechbrain_protos.compare.grid import Finished, RunGrid
from speechbrain_protos.compare.logistic import fit_logistic
from speechbrain_protos.compare.summary import Cell, Summary, by_clip
from speechbrain_protos.config import parts
from speechbrain_protos.config.fields import SHARED
from speechbrain_protos.config.recipe import Recipe, Request, compose
from speechbrain_protos.config.record import RunRecord
from speechbrain_protos.config.script import run_script
from speechbrain_protos.config.settings import FLAGS, ObjectiveKeys, flags_that_are
from speechbrain_protos.config.values import parse_value
from speechbrain_protos.corpora.splits import folds_of, is_undivided
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.distributed import on_main, process_group
from speechbrain_protos.errors import InputError, unknown_name
from speechbrain_protos.files import read_csv, read_json
from speechbrain_protos.pipeline.experiment import audit_of_run, publish_run
from speechbrain_protos.pipeline.train import (
    NO_CODE,
    OwnCode,
    claimed_run,
    load_data,
    train,
    unread_keys,
)
from speechbrain_protos.training.checks import check_recipe
from speechbrain_protos.training.output_folder import started_run_record

LOGISTIC, AS_IT_IS = "logistic", "none"
_DEFAULT_FOLDS = 5


class Comparison(RunGrid):
    """Each run is the recipe's `script`, if it has one, with the flags of its cell.

    The runs share their splits and, seed by seed, their initial weights and batch order. `flags`
    and `values` are text, as on the command line.
    """

    def __init__(
        self,
        path: Path | None,
        flags: Mapping[str, str],
        script: Path | None,
        objectives: list[str],
        seeds: int,
        folds: list[int] | None,
        varied: str,
        values: list[str],
    ):
        """An empty list of `folds` tests every fold. None tests only the recipe's own fold."""
        self.path = path
        self.flags = dict(flags)
        self.script = script
        self.settings = self._recipe(AS_IT_IS).settings
        super().__init__(self.settings.output_folder, varied, self.settings.noprogressbar)
        self.objectives, self.seeds, self.folds = objectives, seeds, folds
        self.texts = {str(parse_value(varied, text)): text for text in values}
        self.values = [parse_value(varied, text) for text in values] or [None]
        self.recipes = {
            (objective, str(value)): self._recipe(objective, **self._varied_flag(value))
            for objective, value in product(objectives, self.values)
        }
        if LOGISTIC in objectives and not self._recipe(LOGISTIC).document.value("freeze"):
            raise InputError("The logistic baseline needs a frozen encoder: pass --freeze True.")

    def train(self, share: slice) -> None:
        if self.trials and LOGISTIC in self.objectives:
            raise InputError(
                "The logistic baseline has no embeddings of its own to score on trials."
            )
        with process_group(self.settings.device, self.settings.distributed_backend):
            with tempfile.TemporaryDirectory() as scratch:  # for any manifests
                flags = self.flags | {"output_folder": on_main(lambda: scratch)}
                self._with_own_code(flags, self._plan)
            with _quiet_runs():
                super().train(share)

    def run(self, cell: Cell) -> None:
        flags = self._flags(cell)
        if cell.objective == LOGISTIC:
            self._with_own_code(flags, _fit_logistic)
        elif self.script and self.path:
            run_script(self.script, self.path, flags)
        else:
            train(Request.parse(self.path, flags))

    def confirm(self, cell: Cell) -> None:
        self._with_own_code(self._flags(cell), _claim)

    def results(self, cell: Cell) -> dict[str, Any] | None:
        path = self.folder(cell) / "results.json"
        if not path.exists() or (self.trials and not self.model_folder(cell).is_dir()):
            return None
        results = read_json(path)
        counter = self.recipes[cell.objective, str(cell.value)].document.value("epoch_counter")
        epochs = len(results.get("history", ()))
        may_stop_early = hasattr(counter, "should_stop")
        return results if not epochs or may_stop_early or epochs == counter.limit else None

    def model_folder(self, cell: Cell) -> Path:
        return self.folder(cell) / "model"

    def summary(self, finished: Finished, metric: str) -> Summary:
        outcomes = [
            self.finished_run(
                cell, results, by_clip(read_csv(self.folder(cell) / "predictions.csv"))
            )
            for cell, results in finished.items()
        ]
        return Summary(outcomes, self.cells, self.test_groups, self.varied, metric, self.trials)

    def _plan(self, request: Request, code: OwnCode) -> None:
        """Read the data, and list the runs."""
        # All the runs share their data, so the record of the first that has begun applies to all.
        folder, record = on_main(self._first_run_begun)
        if self.settings.train_annotation:  # so that each fold's clips stay in their order
            request = request.replace(valid_fraction=0)
        recipe = compose(request)
        with _quiet_runs("speechbrain_protos.training.keys"):
            unread = unread_keys(recipe, request, code)
        data = load_data(recipe, code, unread, record, folder)
        self.title = data.corpus.name
        settings = self.settings
        self._check_runs(data, {*recipe.document.referenced(), *unread.keys})

        # Cross-validate: one test split seldom has enough speakers to tell two objectives apart.
        was_folded = record and record.identity.get("num_folds") and not settings.num_folds
        wants_split = self.folds is None or "test_fraction" in self.flags or _sets_fraction(request)
        needs_folds = is_undivided(data.clips) and not wants_split
        if needs_folds or was_folded:
            self.flags["num_folds"] = str(_DEFAULT_FOLDS)
        if needs_folds:
            data.make_folds(_DEFAULT_FOLDS)
        folds: list[Any] = self.folds or folds_of(data.clips) or [None]
        if not self.folds and (self.folds is None or "test_fold" in self.flags):
            folds = [data.test_fold]
        groups = np.array(data.groups)
        self.test_groups = {}
        for fold in folds:
            splits = data.with_settings(
                test_fold=fold, train_annotation=None, valid_fraction=settings.valid_fraction
            ).splits()
            if self.varied and not splits.valid:
                raise InputError("--vary chooses on validation data: set --valid_fraction.")
            self.test_groups[fold] = groups[splits.test]
        on_main(lambda: Audit.of(data.clips, data.groups, splits, recipe.space).warn())
        seeds = range(settings.seed, settings.seed + self.seeds)
        affected = [name for name in self.objectives if self._uses_varied(name)]
        self.cells = [
            Cell(objective, fold, seed, value)
            for fold, seed, value, objective in product(folds, seeds, self.values, self.objectives)
            if objective in affected or value is self.values[0]
        ]

    def _check_runs(self, data: Data, own_keys: set[str]) -> None:
        """Refuse now what would fail every run of an objective."""
        if self.varied and self.varied not in (*FLAGS, *own_keys):
            raise unknown_name("hyperparameter", self.varied, [*FLAGS, *own_keys])
        if self.varied in flags_that_are(SHARED):
            raise InputError(
                f"{self.varied} cannot be varied: the runs share their data and encoder."
            )
        for recipe in self.recipes.values():
            check_recipe(recipe, data)
        document = next(iter(self.recipes.values())).document
        document.value(parts.encoder_key(document))  # its weights may be missing

    def _first_run_begun(self) -> tuple[Path, RunRecord | None]:
        for folder in sorted(self.output_folder.glob("runs/*")):
            record = started_run_record(folder)
            if record:
                return folder, record
        return self.output_folder, None

    def _uses_varied(self, objective: str) -> bool:
        if not self.varied or (objective == LOGISTIC and self.varied in ObjectiveKeys.model_fields):
            return False
        # The logistic regression reads the same features as ridge.
        name = "ridge" if objective == LOGISTIC else objective
        tried = (self._recipe(name, **self._varied_flag(value)) for value in self.values)
        return self.varied not in FLAGS or not all(self.varied in one.unused for one in tried)

    def _recipe(self, objective: str, **more: str) -> Recipe:
        return compose(
            Request.parse(self.path, self.flags | self._objective_flags(objective) | more)
        )

    def _objective_flags(self, objective: str) -> dict[str, str]:
        """An objective that has no use for the layout is a baseline without it."""
        if objective == AS_IT_IS:
            return {}
        flags = {"objective": "ce" if objective == LOGISTIC else objective}
        request = Request.parse(self.path, self.flags | flags)
        is_idle = not request.stated.is_null("layout") and "layout" in compose(request).unused
        return flags | ({"layout": "null"} if is_idle else {})

    def _varied_flag(self, value: Any) -> dict[str, str]:
        return {self.varied: self.texts[str(value)]} if self.varied else {}

    def _flags(self, cell: Cell) -> dict[str, str]:
        flags = self.flags | self._objective_flags(cell.objective) | self._varied_flag(cell.value)
        flags |= {} if cell.fold is None else {"test_fold": str(cell.fold)}
        flags |= {"seed": str(cell.seed), "output_folder": str(self.folder(cell))}
        flags |= {"keep_model": "True"} if self.trials else {}
        return flags | {"noprogressbar": "True", "scores_only": "True"}

    def _with_own_code(
        self, flags: Mapping[str, str], work: Callable[[Request, OwnCode], None]
    ) -> None:
        if self.script and self.path:
            run_script(self.script, self.path, flags, instead=work)
        else:
            work(Request.parse(self.path, flags), NO_CODE)


def _sets_fraction(request: Request) -> bool:
    """Whether a file asks for one test split. A preset's own `test_fraction` does not."""
    return request.file.value("test_fraction") not in (None, FLAGS["test_fraction"].default)


def _claim(request: Request, code: OwnCode) -> None:
    with claimed_run(request, code):
        pass


def _fit_logistic(request: Request, code: OwnCode) -> None:
    with claimed_run(request, code) as (run, _):
        _ = run.examples  # every rank takes part in this
        on_main(lambda: publish_run(fit_logistic(run), audit_of_run(run)))


@contextmanager
def _quiet_runs(*only: str) -> Iterator[None]:
    """Hide each run's epoch log, and repeated warnings about the data and about unused keys."""
    levels = {
        "speechbrain.utils.train_logger": logging.WARNING,
        "speechbrain_protos.training": logging.WARNING,
        "speechbrain_protos.pipeline": logging.WARNING,
        "speechbrain_protos.audit": logging.ERROR,
        "speechbrain_protos.training.keys": logging.ERROR,
        "speechbrain_protos.corpora": logging.ERROR,
        "speechbrain_protos.data": logging.ERROR,
    }
    before = {name: logging.getLogger(name).level for name in only or levels}
    for name in before:
        logging.getLogger(name).setLevel(levels[name])
    try:
        yield
    finally:
        for name, level in before.items():
            logging.getLogger(name).setLevel(level)
