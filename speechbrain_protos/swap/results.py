"""A swapped run's `protos` folder."""

import hashlib
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import speechbrain as sb
import torch

from speechbrain_protos.corpora import Clip
from speechbrain_protos.files import atomic_file, read_json, write_json
from speechbrain_protos.reporting import plots, sections
from speechbrain_protos.reporting.page import Page, percent
from speechbrain_protos.reporting.results import write_predictions, write_results
from speechbrain_protos.scoring.metrics import interval
from speechbrain_protos.scoring.scored import Scored as Answers
from speechbrain_protos.swap.discover import find_label_names, hparam, run_folder
from speechbrain_protos.swap.options import ADDED, NONE, SwapOptions
from speechbrain_protos.swap.record import Record
from speechbrain_protos.swap.splits import RecipeSplit
from speechbrain_protos.swap.tally import Scored

HISTORY_FORMAT = 1


class Results:
    """Only the first rank uses this."""

    def __init__(self, brain: sb.Brain, options: SwapOptions):
        self.brain, self.options, self.folder = brain, options, run_folder(brain) / "protos"
        # The last validation waits here, in case the recipe is killed after its last checkpoint.
        self.waiting = self.folder / ".validation.pt"

    def withdraw(self) -> None:
        """The model is about to change or to be tested, so the results no longer hold."""
        for name in ("results.json", "predictions.csv", "report.html", self.waiting.name):
            (self.folder / name).unlink(missing_ok=True)

    def note_epoch(self, epoch: int, means: dict[str, float], scored: Scored | None) -> None:
        """Store an epoch's training figures, or with `scored` its validation."""
        epochs = {number: entry for number, entry in self._epochs().items() if number <= epoch}
        if scored is None:
            epochs[epoch] = {"train": _finite(means), "valid": {}}
        else:
            means = means | {"accuracy": scored.scores["accuracy"]}  # of clips, and not of batches
            figures = {"valid": _finite(means), "scores": _finite(scored.scores)}
            epochs[epoch] = epochs.get(epoch, {"train": {}}) | figures
            with atomic_file(self.waiting) as partial:
                torch.save(scored._asdict(), partial)
        write_json(self.folder / "history.json", {"format": HISTORY_FORMAT, "epochs": epochs})

    def _epochs(self) -> dict[int, dict[str, Any]]:
        path = self.folder / "history.json"
        return {int(n): e for n, e in read_json(path)["epochs"].items()} if path.exists() else {}

    def publish_validation(self, record: Record, split: RecipeSplit) -> None:
        """Many recipes have no test stage. In the others, it will replace these results."""
        if self.waiting.exists():
            epoch = max((n for n, e in self._epochs().items() if "scores" in e), default=None)
            self.publish(Scored(**torch.load(self.waiting)), record, split, "valid", epoch)
            self.waiting.unlink()

    def publish(
        self, scored: Scored, record: Record, split: RecipeSplit, stage: str, epoch: int | None
    ) -> None:
        names, epochs = find_label_names(self.brain, scored.num_classes), self._epochs()
        clips = _Clips(scored, names, split, hparam(self.brain, "sample_rate", 16_000))
        answers = Answers(
            names, clips, scored.labels, scored.guesses, scored.confidence, torch.empty(0)
        )
        results = {
            "objective": self.options.objective,
            "stage": stage,
            "seed": seed if isinstance(seed := hparam(self.brain, "seed"), int) else None,
            "epoch": epoch,
            "test": scored.scores
            | interval((scored.guesses == scored.labels).numpy(), clips.groups()),
            "classes": answers.by_class(),
            "valid": epochs.get(epoch or 0, {}).get("scores") if stage == "test" else None,
            "data": {"labels": names, "test": len(clips), "fingerprint": clips.fingerprint()},
            **({"factors": scored.factors} if scored.factors else {}),
            "command": shlex.join(["speechbrain-protos", "swap", *self.options.flags(), *sys.argv]),
            "first_batch": record.first_batch,
            "history": [{key: e[key] for key in ("train", "valid")} for e in epochs.values()],
        }
        write_predictions(self.folder, answers, ids=scored.ids)
        self._page(results, answers, record).write(self.folder / "report.html")
        write_results(self.folder, results)
        accuracy = f"{stage} accuracy {percent(scored.scores['accuracy'])} on {len(clips)} clips"
        print(f"swap: {accuracy}. Report: {self.folder / 'report.html'}", file=sys.stderr)

    def _page(self, results: dict[str, Any], answers: Answers, record: Record) -> Page:
        objective = self.options.objective
        how = "added to" if objective in ADDED else "in place of"
        loss = f"Objective {objective}, {how} the recipe's loss"
        epoch = f", epoch {results['epoch']}" if results["epoch"] else ""
        page = Page(
            "/".join(self.folder.resolve().parts[-3:-1]),
            f"{'The recipe as it is' if objective == NONE else loss}{epoch}. "
            f"{len(answers.clips):,} clips and {len(answers.names):,} classes.",
        )
        sections.scores(page, results)
        if results["stage"] == "valid":
            page.warn("The recipe ran no test stage, so this page shows its last validation.")
        if results["history"]:
            page.section("Learning curves")
            page.figure(plots.learning_curves(results["history"]), "Learning curves")
        sections.classes(page, answers)
        sections.confusion(page, answers)
        if record.factors:
            page.section(
                "Do the embedding's first dimensions hold the factors?",
                "Readout is how often a factor's own dimensions give its level. It should beat a "
                "guess from the class alone.",
            )
            rows = [
                [name, percent(row["readout"], 0), percent(row["label_only"], 0), row["missing"]]
                for name, row in results["factors"].items()
            ]
            page.table(["factor", "readout", "from the class alone", "clips not measured"], rows)
        sections.mistakes(page, answers)
        page.section("Repeating this run", results["command"])
        page.text("One run can't show whether an objective helps; speechbrain-protos compare can.")
        return page


class _Clips(Sequence[Clip]):
    """Made when they are asked for, since there may be a million."""

    def __init__(self, scored: Scored, names: list[str], split: RecipeSplit, sample_rate: int):
        self.ids, self.labels = scored.ids, scored.labels.numpy()
        self.names, self.split, self.sample_rate = names, split, sample_rate

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> Any:
        return self.split.clip(self.ids[index], self.names[self.labels[index]], self.sample_rate)

    def groups(self) -> np.ndarray:
        """A number for each clip's speaker. Clips without one count as independent."""
        first: dict[str, int] = {}
        return np.fromiter(
            (first.setdefault(c.group, n) if c.group else n for n, c in enumerate(self)), int
        )

    def fingerprint(self) -> str:
        """The same for the same labelled clips, in any order and in any folder."""
        keys = (repr(clip_key(clip.path, clip.start, clip.label)).encode() for clip in self)
        total = sum(int(hashlib.sha256(key).hexdigest(), 16) for key in keys)
        return f"{total % 2**64:016x}"


def clip_key(path: Path, start: float, label: str) -> tuple[tuple[str, ...], float, str]:
    """What tells a clip from another. Recipes may write clips into each run's own folder."""
    return path.parts[-2:], start, label


def _finite(figures: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in figures.items() if abs(value) < float("inf")}
