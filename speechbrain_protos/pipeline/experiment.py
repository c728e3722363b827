"""`Experiment`, which gives a recipe its Brain's arguments and datasets, and writes results."""

import logging
import shlex
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from speechbrain_protos.audit.findings import Audit
from speechbrain_protos.corpora.check import few_clips
from speechbrain_protos.corpora.records import clip_ids
from speechbrain_protos.data.items import ClipDataset
from speechbrain_protos.distributed import on_main, world_size
from speechbrain_protos.pipeline.kept_recipe import KeptRecipe
from speechbrain_protos.pipeline.publish import publish
from speechbrain_protos.pipeline.report import summary
from speechbrain_protos.training.after_epochs import fit_of_brain
from speechbrain_protos.training.brain import PrototypeBrain
from speechbrain_protos.training.changed_files import without_lost_clips
from speechbrain_protos.training.fit import Fit
from speechbrain_protos.training.initial_weights import set_initial_weights
from speechbrain_protos.training.keys import Hparams, UnreadKeys
from speechbrain_protos.training.output_folder import mark_unfinished
from speechbrain_protos.training.run import Run

logger = logging.getLogger(__name__)

_DEBUG_BATCHES = 2


class Experiment:
    """What `open_experiment` gives a recipe.

    Attributes
    ----------
    hparams : dict
        The run's YAML file, as `load_hyperpyyaml` gives it.
    run_opts : dict
        For the Brain.
    datasets : dict
        "train", "valid" and "test", as `DynamicItemDataset`s. "valid" is None if the run holds
        out no clips.
    labels : list of str
        The classes in the order of their numbers, or the names of the targets.
    """

    def __init__(
        self,
        run: Run,
        unread: UnreadKeys,
        brain_class: type[PrototypeBrain] = PrototypeBrain,
        kept_recipe: KeptRecipe | None = None,
    ):
        self.run, self._brain_class, self._kept_recipe = run, brain_class, kept_recipe
        self.hparams = Hparams(run.hparams, unread)
        self.run_opts = _run_options(run)
        self.labels = run.task.names
        self._has_checked_files = False
        self._solved: Fit | None = None
        _log_start(run)
        self._audit = on_main(lambda: audit_of_run(run))
        on_main(self._audit.warn)
        if run.is_solved:
            self._solve()
        else:
            self._initialise()

    @cached_property
    def datasets(self) -> dict[str, ClipDataset | None]:
        settings, splits = self.run.settings, self.run.splits
        train = ClipDataset(self.run.examples, splits.train, self._ids, is_training=True)
        train.balance, train.min_batches = settings.balance, settings.min_batches
        train.max_batches = _DEBUG_BATCHES if settings.debug else None
        valid = self._dataset(splits.valid) if splits.valid else None
        return {"train": train, "valid": valid, "test": self._dataset(splits.test)}

    def train(self) -> PrototypeBrain:
        """What a recipe's `train.py` does before it publishes, with the run's Brain class."""
        hparams, datasets = self.hparams, self.datasets
        brain = self._brain_class(
            hparams["modules"],
            hparams["opt_class"],
            hparams,
            self.run_opts,
            hparams["checkpointer"],
        )
        if not self.run.is_solved:
            brain.fit(hparams["epoch_counter"], datasets["train"], datasets["valid"])
            if not self.run.settings.keep_optimizer:
                brain.drop_optimizer_state()
            self._test(brain)
        return brain

    def publish(self, brain: PrototypeBrain) -> dict[str, Any]:
        """Write the Brain's model, its scores and its report. Returns `results.json`."""
        fit = self.fit_of(brain)
        unread = self.hparams.unread
        unread.warn(unread.keys)
        return on_main(lambda: self._publish(fit))

    def fit_of(self, brain: PrototypeBrain) -> Fit:
        """The tested epoch, calibrated, with its answers on each split."""
        self.run.network.encoder.check_unchanged()
        if self.run.is_solved:
            return self._solved  # type: ignore[return-value]  # only the first rank has it
        answers = brain.test_outputs
        if answers is None or not set(answers.indices) & set(self.run.splits.test):
            self._test(brain)
        self._leave_out_lost_clips()
        return fit_of_brain(brain, self.run, self._dataset)

    def _publish(self, fit: Fit) -> dict[str, Any]:
        results = publish_run(fit, self._audit)
        if self._kept_recipe is not None:
            self._kept_recipe.add_scores(results)
        return results

    def _test(self, brain: PrototypeBrain) -> None:
        self._leave_out_lost_clips()
        test = self.datasets["test"]
        kept = set(self.run.splits.test)
        assert test is not None
        brain.evaluate(test.filtered_sorted(key_test={"clip_index": kept.__contains__}))

    def _initialise(self) -> None:
        run = self.run
        if not run.settings.test_only:
            epochs = run.hparams["epoch_counter"].limit
            on_main(lambda: mark_unfinished(run.settings.output_folder, epochs))
        checkpoints = run.hparams["checkpointer"].checkpoints_dir.glob("CKPT*")
        _ = run.examples  # filling the cache moves the encoder
        run.modules.to(run.device)
        run.network.to(run.device)
        set_initial_weights(run, has_checkpoint=any(checkpoints))

    def _solve(self) -> None:
        run = self.run
        _ = run.examples  # every rank takes part in this
        self._leave_out_lost_clips()

        def solve_and_keep() -> None:
            self._solved = run.hparams["solver"](run)

        on_main(solve_and_keep)

    @cached_property
    def _ids(self) -> list[str]:
        return clip_ids(self.run.data.clips)

    def _dataset(self, indices: Sequence[int]) -> ClipDataset:
        return ClipDataset(self.run.examples, indices, self._ids)

    def _leave_out_lost_clips(self) -> None:
        if not self._has_checked_files:
            self.run.splits = without_lost_clips(self.run.data.clips, self.run.splits)
        self._has_checked_files = True


def audit_of_run(run: Run) -> Audit:
    leaks = run.data.findings_for(run.splits).leaks
    clips = run.data.clips
    few = list(few_clips(clips, [clips[index] for index in run.splits.test]))
    return Audit.of(clips, run.data.groups, run.splits, run.space, leaks)._replace(few_clips=few)


def publish_run(fit: Fit, audit: Audit) -> dict[str, Any]:
    """Publish into the output folder of the fit's run, and say what was learnt."""
    assert fit.run
    settings = fit.run.settings
    folder = fit.run.settings.output_folder
    if settings.scores_only:
        model_folder = folder / "model" if settings.keep_model else None
        return publish(fit, audit, folder, model_folder, scores_only=True)
    results = publish(fit, audit, folder, folder / "model", keep_sums=settings.keep_sums)
    lines = [*summary(results), f"Report: {folder / 'report.html'}"]
    if fit.model:
        model = shlex.quote(str(folder / "model"))
        others = "    (or explain, or detect)" if fit.model.task.has_classes else ""
        lines.append(f"Next:   speechbrain-protos predict {model} RECORDING{others}")
    logger.info("%s", "\n".join(lines))
    return results


def _run_options(run: Run) -> dict[str, Any]:
    """The Brain reads its other run options from the YAML file itself."""
    settings = run.settings
    return {
        "device": run.device,
        "debug": False,  # our debug run is already short, and keeps its checkpoints
        "find_unused_parameters": settings.find_unused_parameters
        or run.network.encoder.skips_layers,
        # SpeechBrain takes only one of the two intervals.
        "ckpt_interval_minutes": 0
        if settings.ckpt_interval_steps
        else settings.ckpt_interval_minutes,
    }


def _log_start(run: Run) -> None:
    data = run.data
    fold = run.data.test_fold
    logger.info(
        "%s: %s; %d training, %d validation and %d test clips%s. Running on %s in %s%s.",
        *(data.corpus.name, data.outputs_in_words, *map(len, run.splits)),
        "" if fold is None else f" (fold {fold})",
        *(run.device, run.settings.precision),
        f", {world_size()} processes" if world_size() > 1 else "",
    )
    for line in run.task.describe(data.clips):
        logger.info("%s", line)
