"""Write a swapped run's `protos` folder: its scores, predictions, report and model."""

import hashlib
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import speechbrain as sb
import torch
from pydantic import BaseModel

from speechbrain_protos.audit.cautions import (
    cautions,
    guessing_in_words,
    pairing_in_words,
    sentences,
)
from speechbrain_protos.corpora import Clip
from speechbrain_protos.errors import first_line
from speechbrain_protos.files import atomic_file, read_versioned, write_json
from speechbrain_protos.migrations.swaps import HISTORY_FORMAT, upgraded_validation
from speechbrain_protos.pipeline.kept_recipe import KeptRecipe
from speechbrain_protos.pipeline.publish import publish
from speechbrain_protos.reporting.page import percent
from speechbrain_protos.runtime.factor_coding import spans
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.scoring.readout import readouts
from speechbrain_protos.swap.discover import (
    LAST_VALIDATION,
    hparam,
    results_folder,
    run_folder,
    say,
)
from speechbrain_protos.swap.loss import SwappedLoss
from speechbrain_protos.swap.model import model_of
from speechbrain_protos.swap.options import NONE
from speechbrain_protos.swap.splits import RecipeSplit, audit_of
from speechbrain_protos.tasks.classes import ClassTask
from speechbrain_protos.training.fit import Fit

# Warn if the training embeddings' cosine to their prototypes is lower. Good runs reach twice this.
_MIN_COSINE = 0.3


class History(BaseModel):
    format: int = HISTORY_FORMAT
    epochs: dict[int, dict[str, dict[str, int | float]]] = {}  # train, valid, scores and own


class Results:
    """Writes a swapped run's results, on the first rank only."""

    def __init__(self, swapped: SwappedLoss):
        self.swapped = swapped
        self.brain = swapped.brain
        self.folder = results_folder(self.brain)
        # Stores the last validation, in case the recipe is killed after its last checkpoint.
        self.waiting = self.folder / LAST_VALIDATION
        path = self.folder / "history.json"
        self.history = History()
        self.kept_recipe: KeptRecipe | None = None
        if path.exists():
            self.history = read_versioned(path, History, HISTORY_FORMAT, "Delete it to go on.")

    def note_epoch(self, epoch: int, means: dict[str, float], columns: dict | None) -> None:
        """Store an epoch's statistics: of validation if given `Tally.columns`, else of training."""
        epochs = {n: entry for n, entry in self.history.epochs.items() if n <= epoch}
        if columns is None:
            epochs[epoch] = {"train": _finite(means), "valid": {}}
        else:
            answers = self._answers(columns, sb.Stage.VALID)
            scores = answers.figures(self._prototypes())
            task = answers.task
            # The main score is averaged over clips, and not over batches.
            figures = {
                "valid": _finite(means | {task.main: scores[task.main]}),
                "scores": _finite(scores),
            }
            task.fit_thresholds(answers.labels, answers.scores)
            if task.thresholds:
                figures["thresholds"] = {str(n): value for n, value in enumerate(task.thresholds)}
            epochs[epoch] = epochs.get(epoch, {"train": {}}) | figures
            with atomic_file(self.waiting) as partial:
                torch.save(columns, partial)
        self.history.epochs = epochs
        write_json(self.folder / "history.json", self.history.model_dump())

    def note_own_scores(self, epoch: int, scores: dict[str, float]) -> None:
        """Add the recipe's own scores to the epoch's validation."""
        self.history.epochs[epoch]["own"] = _finite(scores)
        write_json(self.folder / "history.json", self.history.model_dump())

    def publish_validation(self) -> None:
        """Publish the last validation, for recipes with no test stage. A test replaces it."""
        if self.waiting.exists():
            epoch = max((n for n, e in self.history.epochs.items() if "scores" in e), default=None)
            own = self.history.epochs.get(epoch or 0, {}).get("own", {})
            self.publish(upgraded_validation(torch.load(self.waiting)), sb.Stage.VALID, epoch, own)
            self.waiting.unlink()

    def publish(
        self, columns: dict[str, Any], stage: sb.Stage, epoch: int | None, own: dict[str, float]
    ) -> None:
        """`own` are the scores that the recipe itself gave the stage."""
        swapped = self.swapped
        test = self._answers(columns, stage)
        task = self._task(epoch)
        if stage == sb.Stage.TEST:  # thresholds that were fitted on validation apply only here
            test.task = task
        assert swapped.record and isinstance(test.clips, _Clips)
        about = self._about(test, stage, epoch)
        about["test_stage"] = _finite(own)
        how = "added to" if swapped.is_added else "in place of"
        loss = f"Objective {about['objective']}, {how} the recipe's classification loss"
        subtitle = (
            f"{'The recipe as it is' if about['objective'] == NONE else loss}"
            f"{f', epoch {epoch}' if epoch else ''}. "
            f"{len(test.clips):,} clips and {len(task.names):,} classes."
        )
        if stage == sb.Stage.VALID:
            subtitle += " The recipe ran no test stage, so this page shows its last validation."
        repeating = [
            about["command"],
            " ".join(sentences(swapped.record.choices(swapped.options))),
            "One run can't show whether an objective helps; speechbrain-protos compare can.",
        ]
        fit = Fit(
            None,
            test,
            prototypes=self._prototypes(),
            about=about,
            title="/".join(self.folder.resolve().parts[-3:-1]),
            subtitle=subtitle,
            notes={"Repeating this run": repeating},
            pulls_directions=swapped.options.has_default_pull,
        )
        train = swapped.splits[sb.Stage.TRAIN]
        audit = audit_of(train, test.clips, swapped.space, test.clips.sample_rate)
        try:
            model, agreement = model_of(swapped, stage, task, test)
            results = publish(replace(fit, model=model), audit, self.folder, self.folder / "model")
            say(self.brain, f"the model is in {self.folder / 'model'}. {agreement}")
        except Exception as error:  # this must cost the recipe neither its run nor its scores
            say(self.brain, f"no model folder is written: {first_line(error)}")
            results = publish(fit, audit, self.folder)
        if self.kept_recipe:
            self.kept_recipe.add_scores(results)
        figures = (f"{task.words[key]} {percent(results['test'][key])}" for key in task.compared)
        print(
            f"swap: {about['stage']} {' and '.join(figures)}, on {len(test.clips)} clips.",
            *guessing_in_words(results),
            *filter(None, [about.get("warning")]),
            *pairing_in_words(results),
            *cautions(results),
            f"Report: {self.folder / 'report.html'}",
            file=sys.stderr,
        )

    def _about(self, test: Answers, stage: sb.Stage, epoch: int | None) -> dict[str, Any]:
        """What `results.json` says of the run."""
        options, record, epochs = self.swapped.options, self.swapped.record, self.history.epochs
        flags = options.flags()
        seed = hparam(self.brain, "seed")
        assert record and isinstance(test.clips, _Clips)
        launcher = ["python"] if flags is None else ["speechbrain-protos", "swap", *flags]
        about: dict[str, Any] = {
            "objective": options.objective,
            "stage": stage.name.lower(),
            "seed": seed if isinstance(seed, int) else None,
            "epoch": epoch,
            "valid": epochs.get(epoch or 0, {}).get("scores") if stage == sb.Stage.TEST else None,
            "command": shlex.join([*launcher, *sys.argv]),
            "first_batch": record.first_batch,
            "history": [{key: e[key] for key in ("train", "valid")} for e in epochs.values()],
            "data": {
                "name": run_folder(self.brain).resolve().name,
                "train": len(self.swapped.splits[sb.Stage.TRAIN].rows),
                "fingerprint": test.clips.fingerprint(),
            },
        }
        measured = [factor.name for factor, _ in spans(record.factors)]
        if measured:
            about["factors"] = readouts(dict(zip(measured, record.usual_levels, strict=True)), test)
        warning = self._weak_pull_warning()
        return about | ({"warning": warning} if warning else {})

    def _task(self, epoch: int | None) -> ClassTask:
        """With any thresholds from that epoch's validation, or else from the last one."""
        assert self.swapped.record
        task = self.swapped.record.task
        epochs = self.history.epochs
        fitted = epochs.get(epoch or max(epochs, default=0), {}).get("thresholds")
        task.thresholds = list(fitted.values()) if fitted else task.default_thresholds
        return task

    def _answers(self, columns: dict[str, Any], stage: sb.Stage) -> Answers:
        record = self.swapped.record
        rate = hparam(self.brain, "sample_rate", 16_000)
        assert record
        arrays = {name: columns[name].numpy() for name in ("labels", "scores", "embedded")}
        clips = _Clips(
            columns["ids"], arrays["labels"], record.task, self.swapped.splits[stage], rate
        )
        return Answers(
            record.task, clips, groups=clips.groups(), factors=record.factors, **columns | arrays
        )

    def _prototypes(self) -> torch.Tensor | None:
        rows = self.swapped.record and self.swapped.record.prototypes
        return torch.tensor(rows) if rows else None

    def _weak_pull_warning(self) -> str:
        """Warn if the training embeddings stay far from their prototypes."""
        epochs = self.history.epochs
        cosine = epochs[max(epochs)]["train"].get("cosine", 1) if epochs else 1
        if cosine >= _MIN_COSINE:
            return ""
        remedy = "Train for longer."
        if not self.swapped.options.has_default_pull:
            remedy = "Raise --weight, or leave out --scale and --weight."
        return (
            "The pull did not do its work: in the last epoch the embeddings' cosine to their "
            f"prototypes was only {cosine:.2f}. {remedy}"
        )


class _Clips(Sequence[Clip]):
    """A sequence of clips that are made on demand, since there may be a million."""

    def __init__(
        self, ids: list[Any], labels: np.ndarray, task: ClassTask, split: RecipeSplit, rate: int
    ):
        self.ids, self.labels = ids, labels
        self.task, self.split, self.sample_rate = task, split, rate

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> Any:
        clip = self.split.clip(self.ids[index], "", self.sample_rate)
        return self.task.labelled(clip, self.labels[index])

    def groups(self) -> np.ndarray:
        """A number for each clip's speaker. Clips without one count as independent."""
        first: dict[str, int] = {}
        return np.fromiter(
            (first.setdefault(c.group, n) if c.group else n for n, c in enumerate(self)), int
        )

    def fingerprint(self) -> str:
        """A digest of the labelled clips that does not depend on their order or their folder."""
        keys = (repr(clip_key(clip.path, clip.start, clip.label)).encode() for clip in self)
        total = sum(int(hashlib.sha256(key).hexdigest(), 16) for key in keys)
        return f"{total % 2**64:016x}"


def clip_key(path: Path, start: float, label: str) -> tuple[tuple[str, ...], float, str]:
    """Identify a clip without its folder, since recipes may write clips into each run's own."""
    return path.parts[-2:], start, label


def _finite(figures: dict[str, Any]) -> dict[str, float]:
    return {name: v for name, v in figures.items() if v is not None and np.isfinite(v)}
