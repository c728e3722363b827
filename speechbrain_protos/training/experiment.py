"""`Experiment`, which gives a recipe its Brain's arguments and datasets, and writes results."""

import copy
import logging
from typing import Any

import torch
from torch import Tensor, nn

from speechbrain_protos.corpora.multi_label import describe_labels
from speechbrain_protos.data.batch import ClipBatch
from speechbrain_protos.data.batches import ClipDataset
from speechbrain_protos.distributed import gather, on_main, rank_share, world_size
from speechbrain_protos.model.description import Prototypes
from speechbrain_protos.scoring.metrics import class_means
from speechbrain_protos.training import own_forward
from speechbrain_protos.training.brain import PrototypeBrain
from speechbrain_protos.training.brain_arguments import brain_hparams, run_options
from speechbrain_protos.training.changed_files import without_lost_clips
from speechbrain_protos.training.closed_form import as_glass_box, by_ridge
from speechbrain_protos.training.nuisance_reader import solve_nuisance
from speechbrain_protos.training.output_folder import mark_unfinished
from speechbrain_protos.training.progress import numbers
from speechbrain_protos.training.publish import publish, publish_without_model, write_scores
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.sharing import KeptRecipe
from speechbrain_protos.training.trained import Trained

logger = logging.getLogger(__name__)


class Experiment:
    """What `open_experiment` gives a recipe.

    Attributes
    ----------
    hparams : dict
        The YAML file's keys, with `modules`, `opt_class`, `checkpointer` and the other objects.
    run_opts : dict
        For the Brain.
    datasets : dict
        "train", "valid" and "test". "valid" is None if the run holds out no clips.
    labels : list of str
        The classes, in the order of their numbers.
    """

    def __init__(self, run: Run, kept_recipe: KeptRecipe | None = None):
        self._run, self._kept_recipe, settings = run, kept_recipe, run.settings
        _log_start(run)
        self._solved: Trained | None = None
        self._has_checked_files = False
        self._differing_brain: PrototypeBrain | None = None  # see `own_forward`
        if run.plan.has_epochs:
            if not settings.test_only:
                on_main(lambda: mark_unfinished(settings))
            self.learner, self.examples = run.initialised_learner()
        else:
            self._solve()

        epochs = settings.epochs if run.plan.has_epochs else 0
        nuisance = None
        if run.shape.nuisance_dim and not run.encoder.frozen:
            nuisance = copy.deepcopy(run.factors.nuisance)  # the Brain moves it to its device
        self.hparams = brain_hparams(run.hparams, self.learner, epochs, nuisance)
        self.run_opts = run_options(settings, run.device, self.learner.network.encoder.skips_layers)
        self.labels = run.data.names

    @property
    def datasets(self) -> dict[str, ClipDataset | None]:
        parts = self._run.splits._asdict().items()
        return {name: ClipDataset(self.examples, part) if part else None for name, part in parts}

    def train(self) -> PrototypeBrain:
        """What a recipe's `train.py` does, with the run's Brain class."""
        hparams, datasets = self.hparams, self.datasets
        brain = self._run.brain_class(
            hparams["modules"],
            hparams["opt_class"],
            hparams,
            self.run_opts,
            hparams["checkpointer"],
        )
        brain.fit(hparams["epoch_counter"], datasets["train"], datasets["valid"])
        # The run's scores don't come from the test stage. It is for a user's hooks or logger.
        if type(brain) is not PrototypeBrain or self._run.settings.train_logger:
            self._leave_out_lost_clips()
            brain.evaluate(self.datasets["test"])
        return brain

    def publish(self, brain: PrototypeBrain) -> dict[str, Any]:
        """Score the Brain's model, and write it with its report. Returns `results.json`."""
        trained = self.trained(brain)
        if self._differing_brain is not None:
            return on_main(lambda: publish_without_model(self._run, trained))
        results = on_main(lambda: publish(self._run, trained))
        recipe = self._kept_recipe
        if recipe is not None:
            on_main(lambda: recipe.add_scores(results))
        return results

    def trained(self, brain: PrototypeBrain) -> Trained:
        """The network at the epoch that is tested, calibrated, with its answers on each split."""
        run, network = self._run, self.learner.network
        if not run.plan.has_epochs:
            return self._solved  # type: ignore[return-value]  # only the first rank has it
        if brain.tested_epoch is None:
            brain.on_evaluate_start()
        self._leave_out_lost_clips()

        sample, valid, test = run.data.sample(run.splits.train), run.splits.valid, run.splits.test
        vectors: dict[int, Tensor] = {}  # of the training sample, which rejection needs too
        self._differing_brain = brain if self._forward_differs(brain, sample) else None
        if network.nuisance is not None:
            self._solve_nuisance(network.nuisance, sample)
        with brain.evaluation_ctx:
            train_embeddings = self._embed(sample, vectors)
            valid_embeddings = self._embed(valid) if valid else None
            test_embeddings = self._embed(test)
        if valid_embeddings is not None:
            run.calibrate(valid, valid_embeddings, network.head)
        elif network.head.has_prototypes:
            logger.warning("With no validation split, probabilities are calibrated on training.")
            network.head.calibrate(train_embeddings, run.data.labels[sample])
        elif run.data.multi_label:
            logger.warning("With no validation split, each class's threshold is 0.5.")

        train = run.scored(sample, train_embeddings, network.head)
        kind: Prototypes = "learnt" if network.head.has_prototypes else "means"
        centres = self.learner.fixed_prototypes()
        if centres is None:
            centres = class_means(train.embeddings, train.labels, len(run.data.names))
        else:
            kind = "fixed"
        network.prototypes.copy_(centres)
        return Trained(
            network,
            self.examples,
            kind,
            train,
            None if valid_embeddings is None else run.scored(valid, valid_embeddings, network.head),
            run.scored(test, test_embeddings, network.head),
            brain.progress.numeric_history(),
            brain.tested_epoch or 0,
            vectors=vectors,
            test_stats=numbers(brain.stats.get("test", {})),
        )

    @torch.no_grad()
    def _forward_differs(self, brain: PrototypeBrain, indices: list[int]) -> bool:
        if type(brain).compute_forward is PrototypeBrain.compute_forward:
            return False
        batch = next(iter(self.examples.loader(indices[: self._run.settings.batch_size])))
        with brain.evaluation_ctx:
            saved = self.learner.eval().network(batch.encoder_inputs).embeddings
            own = self._own_embeddings(brain, batch)
        return any(gather(own_forward.differ(own, saved)))

    def _own_embeddings(self, brain: PrototypeBrain, batch: ClipBatch) -> Tensor:
        embeddings = own_forward.embeddings_of(brain, self.hparams["classifier"], batch)
        return embeddings[:, : self._run.shape.dim]  # a variational model's log σ² follows them

    def _solve(self) -> None:
        run = self._run
        self.learner, self.examples = run.learner()
        self._leave_out_lost_clips()
        solve = by_ridge if run.plan.closed_form else as_glass_box

        def solve_and_keep() -> None:
            self._solved = solve(run, self.learner, self.examples)

        on_main(solve_and_keep)

    def _solve_nuisance(self, reader: nn.Linear, sample: list[int]) -> None:
        if self._run.encoder.frozen:  # the vectors are cached
            solve_nuisance(self._run, reader, sample, self.examples.vectors)
            return
        own: dict[int, Tensor] = {}
        self._embed(sample, own)
        vectors = {index: vector[None] for part in gather(own) for index, vector in part.items()}
        solve_nuisance(self._run, reader, sample, vectors.__getitem__)

    def _leave_out_lost_clips(self) -> None:
        if not self._has_checked_files:
            self._run.splits = without_lost_clips(self._run.data.clips, self._run.splits)
        self._has_checked_files = True

    @torch.no_grad()
    def _embed(self, indices: list[int], vectors: dict[int, Tensor] | None = None) -> Tensor:
        """The clips' embeddings, in order and on every rank. `vectors` gets the encoder's own."""
        loader, network = self.examples.loader(indices[rank_share()]), self.learner.network.eval()
        order, embeddings = [], []
        for part, batch in zip(loader.sampler, loader, strict=True):
            output = network(batch.encoder_inputs)
            if self._differing_brain is not None:
                own = self._own_embeddings(self._differing_brain, batch)
                output = output._replace(embeddings=own)
            order += part
            embeddings.append(output.embeddings.float().cpu())
            if vectors is not None:
                vectors.update(zip(part, output.vectors.float().cpu(), strict=True))
        shares = gather((order, embeddings))
        row_of = {index: row for row, index in enumerate(i for part, _ in shares for i in part)}
        rows = torch.cat([batch for _, batches in shares for batch in batches])
        return rows[[row_of[index] for index in indices]]


def train_and_score(run: Run) -> dict[str, Any]:
    """Train and score one run of a comparison, without writing a model or a report."""
    experiment = Experiment(run)
    trained = experiment.trained(experiment.train())
    return on_main(lambda: write_scores(run, trained))


def _log_start(run: Run) -> None:
    data, fold = run.data, run.data.test_fold(run.settings)
    logger.info(
        "%s: %d classes; %d training, %d validation and %d test clips%s. Running on %s in %s%s.",
        *(data.corpus.name, len(data.names), *map(len, run.splits)),
        "" if fold is None else f" (fold {fold})",
        *(run.device, run.settings.precision),
        f", {world_size()} processes" if world_size() > 1 else "",
    )
    if data.multi_label:
        logger.info("%s", describe_labels(data.corpus))
