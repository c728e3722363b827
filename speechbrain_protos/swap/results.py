"""Write a swapped run's `protos` folder: its scores, predictions, report and model."""

import hashlib
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import speechbrain as sb
import torch
from pydantic import BaseModel
from torch.nn.functional import normalize

from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.cells import column_name
from speechbrain_protos.files import atomic_file, read_versioned, write_json
from speechbrain_protos.migrations.swaps import HISTORY_FORMAT
from speechbrain_protos.reporting import cautions, factor_sections, plots, sections
from speechbrain_protos.reporting.page import Page, percent
from speechbrain_protos.reporting.results import write_predictions, write_results
from speechbrain_protos.runtime.factor_coding import spans
from speechbrain_protos.scoring.metrics import class_means
from speechbrain_protos.scoring.multi_label import MultiLabelScored, fit_thresholds, joined_labels
from speechbrain_protos.scoring.readout import readouts
from speechbrain_protos.scoring.scored import Scored
from speechbrain_protos.swap.discover import LAST_VALIDATION, hparam, results_folder, run_folder
from speechbrain_protos.swap.loss import SwappedLoss
from speechbrain_protos.swap.model import write_model
from speechbrain_protos.swap.options import NONE
from speechbrain_protos.swap.splits import RecipeSplit, audit_of

# Warn if the training embeddings' cosine to their prototypes is lower. Good runs reach twice this.
_MIN_COSINE = 0.3


class History(BaseModel):
    format: int = HISTORY_FORMAT
    epochs: dict[int, dict[str, dict[str, int | float]]] = {}  # train, valid and scores


class Results:
    """Writes a swapped run's results, on the first rank only."""

    def __init__(self, swapped: SwappedLoss):
        self.swapped, self.brain = swapped, swapped.brain
        self.folder = results_folder(self.brain)
        # Stores the last validation, in case the recipe is killed after its last checkpoint.
        self.waiting, path = self.folder / LAST_VALIDATION, self.folder / "history.json"
        self.history = History()
        if path.exists():
            self.history = read_versioned(path, History, HISTORY_FORMAT, "Delete it to go on.")

    def note_epoch(self, epoch: int, means: dict[str, float], columns: dict | None) -> None:
        """Store an epoch's statistics: of validation if given `Tally.columns`, else of training."""
        epochs = {n: entry for n, entry in self.history.epochs.items() if n <= epoch}
        if columns is None:
            epochs[epoch] = {"train": _finite(means), "valid": {}}
        else:
            scores = self._scored(columns, sb.Stage.VALID).scores(self._prototypes())
            main = "map" if "map" in scores else "accuracy"  # averaged over clips, not batches
            figures = {"valid": _finite(means | {main: scores[main]}), "scores": _finite(scores)}
            if main == "map":
                fitted = fit_thresholds(columns["confidence"], columns["labels"])
                figures["thresholds"] = {str(n): value for n, value in enumerate(fitted)}
            epochs[epoch] = epochs.get(epoch, {"train": {}}) | figures
            with atomic_file(self.waiting) as partial:
                torch.save(columns, partial)
        self.history.epochs = epochs
        write_json(self.folder / "history.json", self.history.model_dump())

    def publish_validation(self) -> None:
        """Publish the last validation, for recipes with no test stage. A test replaces it."""
        if self.waiting.exists():
            epoch = max((n for n, e in self.history.epochs.items() if "scores" in e), default=None)
            self.publish(torch.load(self.waiting), sb.Stage.VALID, epoch)
            self.waiting.unlink()

    def publish(self, columns: dict[str, Any], stage: sb.Stage, epoch: int | None) -> None:
        options, record, epochs = self.swapped.options, self.swapped.record, self.history.epochs
        thresholds = self._thresholds(epoch)
        # The thresholds are fitted on the validation clips, so they apply only to the test.
        scored = self._scored(columns, stage, thresholds if stage == sb.Stage.TEST else None)
        flags, seed = options.flags(), hparam(self.brain, "seed")
        assert record and isinstance(scored.clips, _Clips)
        launcher = ["python"] if flags is None else ["speechbrain-protos", "swap", *flags]
        details: dict[str, Any] = {
            "objective": options.objective,
            "stage": stage.name.lower(),
            "seed": seed if isinstance(seed, int) else None,
            "epoch": epoch,
            "valid": epochs.get(epoch or 0, {}).get("scores") if stage == sb.Stage.TEST else None,
            "command": shlex.join([*launcher, *sys.argv]),
            "first_batch": record.first_batch,
            "history": [{key: e[key] for key in ("train", "valid")} for e in epochs.values()],
        }
        measured = [factor.name for factor, _ in spans(record.factors)]
        if measured:
            details["factors"] = readouts(
                dict(zip(measured, record.usual_levels, strict=True)), scored
            )
        warning = self._weak_pull_warning()
        if warning:
            details["warning"] = warning
        train = self.swapped.splits[sb.Stage.TRAIN]
        nuisance = list(map(column_name, options.nuisance))
        audit = audit_of(train, scored.clips, nuisance, scored.clips.sample_rate)
        data = {
            "name": run_folder(self.brain).resolve().name,
            "train": len(train.rows),
            "fingerprint": scored.clips.fingerprint(),
        }
        results = scored.results(self._prototypes(), audit, data, **details)
        write_predictions(self.folder, scored, columns["ids"], for_comparing=True)
        self._page(results, scored).write(self.folder / "report.html")
        write_results(self.folder, results)
        test = results["test"]
        if record.multi_label:
            figures = f"mAP {percent(test['map'])} and micro F1 {percent(test['f1'])}"
        else:
            figures = (
                f"accuracy {percent(test['accuracy'])} and pair EER {percent(test['pair_eer'])}"
            )
        print(
            f"swap: {results['stage']} {figures}, on {test['count']} clips. {warning}".strip(),
            *cautions.pairing_in_words(results),
            *cautions.cautions(results),
            f"Report: {self.folder / 'report.html'}",
            file=sys.stderr,
        )
        write_model(self.swapped, stage, results, scored, thresholds, self.folder / "model")

    def _thresholds(self, epoch: int | None) -> list[float] | None:
        """The multi-label thresholds from that epoch's validation, or else the last one's."""
        record, epochs = self.swapped.record, self.history.epochs
        if not (record and record.multi_label):
            return None
        fitted = epochs.get(epoch or max(epochs, default=0), {}).get("thresholds")
        return list(fitted.values()) if fitted else [0.5] * record.num_classes

    def _scored(
        self, columns: dict[str, Any], stage: sb.Stage, thresholds: list[float] | None = None
    ) -> Scored:
        record, rate = self.swapped.record, hparam(self.brain, "sample_rate", 16_000)
        assert record
        names = record.names
        clips = _Clips(columns["ids"], columns["labels"], names, self.swapped.splits[stage], rate)
        fields = {name: column for name, column in columns.items() if name != "ids"}
        if record.multi_label:
            return MultiLabelScored.at_thresholds(
                thresholds or [0.5] * len(names),
                names=names,
                clips=clips,
                groups=clips.groups(),
                **fields,
            )
        return Scored(names, clips, groups=clips.groups(), factors=record.factors, **fields)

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

    def _page(self, results: dict[str, Any], scored: Scored) -> Page:
        swapped, objective = self.swapped, results["objective"]
        assert swapped.record
        how = "added to" if swapped.is_added else "in place of"
        loss = f"Objective {objective}, {how} the recipe's loss"
        epoch = f", epoch {results['epoch']}" if results["epoch"] else ""
        page = Page(
            "/".join(self.folder.resolve().parts[-3:-1]),
            f"{'The recipe as it is' if objective == NONE else loss}{epoch}. "
            f"{len(scored.clips):,} clips and {len(scored.names):,} classes.",
        )
        sections.scores(page, results)
        if results["stage"] == "valid":
            page.warn("The recipe ran no test stage, so this page shows its last validation.")
        sections.learning_curves(page, results)
        sections.breakdown(page, results, scored)
        if not swapped.multi_label:
            self._one_label_sections(page, results, scored)
        page.section("Repeating this run", results["command"])
        page.text(" ".join(cautions.sentences(swapped.record.choices(swapped.options))))
        page.text("One run can't show whether an objective helps; speechbrain-protos compare can.")
        return page

    def _one_label_sections(self, page: Page, results: dict[str, Any], scored: Scored) -> None:
        if "factors" in results:
            factor_sections.readouts(page, results["factors"])
        if len(scored.names) <= plots.MAX_NAMES and scored.embeddings.isfinite().all():
            labels, centres = scored.embedded_labels, self._prototypes()
            stars = "the classes' means" if centres is None else "the prototypes"
            if centres is None:
                centres = class_means(scored.embeddings, labels, len(scored.names))
            points = scored.embeddings[:, -centres.shape[1] :]
            if self.swapped.options.has_default_pull:  # it may align only the directions
                points, centres = normalize(points), normalize(centres)
            distances = torch.cdist(points, centres)
            sections.embeddings(page, points, labels, centres, distances, scored.names, stars)
        sections.mistakes(page, scored)


class _Clips(Sequence[Clip]):
    """A sequence of clips that are made on demand, since there may be a million."""

    def __init__(
        self, ids: list[Any], labels: torch.Tensor, names: list[str], split: RecipeSplit, rate: int
    ):
        self.ids, self.labels = ids, labels.numpy()
        self.names, self.split, self.sample_rate = names, split, rate

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> Any:
        labels = self.labels[index]
        label = joined_labels(self.names, labels) if labels.ndim else self.names[labels]
        return self.split.clip(self.ids[index], label, self.sample_rate)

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
