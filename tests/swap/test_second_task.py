"""The swap changes the classification loss, and nothing else in a recipe with two tasks."""

import re
from functools import partial

import pytest
import speechbrain as sb
import torch
from helpers import results
from speechbrain.dataio.encoder import CategoricalEncoder
from speechbrain.nnet.losses import AdditiveAngularMargin, LogSoftmaxWrapper, nll_loss
from speechbrain.utils.train_logger import FileTrainLogger
from swapping import interpreter_state  # noqa: F401
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss, one_hot

from speechbrain_protos import InputError, PrototypeSwap
from speechbrain_protos.swap.discover import find_label_names

CLIPS = [
    {"id": str(n), "size": n % 5, "speaker": n // 3 % 3, "word": n % 3, "tags": torch.ones(3)}
    for n in range(12)
]
for clip in CLIPS:
    clip["sig"] = torch.randn(4, generator=torch.Generator().manual_seed(int(clip["id"])))
    clip["one_hot"] = torch.eye(3)[clip["word"]]


def by_hand(scores, labels):
    return -(one_hot(labels, 3) * scores.log_softmax(-1)).sum(-1).mean()


COSTS = {
    "torch": cross_entropy,
    "summed": lambda scores, labels: cross_entropy(scores, labels, reduction="sum") / len(labels),
    "speechbrain": lambda scores, labels: nll_loss(scores.log_softmax(-1), labels),
}


class TwoTasks(sb.Brain):
    """Only the second task's loss reaches `aside`, and only the first task's the classifier."""

    def compute_forward(self, batch, stage):
        embeddings = self.modules.body(batch["sig"])
        return self.modules.classifier(embeddings), self.modules.aside(embeddings)

    def compute_objectives(self, predictions, batch, stage):
        return self.hparams.loss(self.hparams, *predictions, batch)

    def on_stage_end(self, stage, stage_loss, epoch=None):
        if stage == sb.Stage.TEST:
            self.hparams.train_logger.log_stats({}, test_stats={"speaker_error": 0.25})


def one_step(folder, loss, keys=None, compute_cost=None, optimizer=torch.optim.SGD, **options):
    """The Brain after one plain step of SGD, with the swap if there are options."""
    torch.manual_seed(0)
    modules = {"body": nn.Linear(4, 8), "classifier": nn.Linear(8, 3), "aside": nn.Linear(8, 3)}
    hparams = {"output_folder": folder, "loss": loss, "compute_cost": compute_cost}
    hparams["train_logger"] = FileTrainLogger(folder / "log.txt")
    swap = options and PrototypeSwap(**options)
    try:
        run_opts = {"device": "cpu", "max_grad_norm": 1e9}
        brain = TwoTasks(modules, partial(optimizer, lr=1), hparams, run_opts)
    finally:
        if swap:
            swap.remove()
    clips = [{key: clip[key] for key in keys or clip} for clip in CLIPS]
    brain.fit([1], clips, None, False, {"batch_size": len(clips)})
    return brain


def weighted(cost):
    def loss(hparams, scores, aside, batch):
        total = (cost or hparams.compute_cost)(scores, batch["word"])
        total *= 0.3  # in place
        total += 0.7 * (cost or hparams.compute_cost)(aside, batch["speaker"])
        return total

    return loss


@pytest.mark.parametrize("objective", ["prototypes", "center", "opl", "factors", "joint", "focal"])
def test_the_second_task_learns_as_without_the_swap(tmp_path, objective):
    plain = one_step(tmp_path, weighted(cross_entropy)).modules
    options = {"objective": objective, "factors": ["size"], "factor_levels": 2}
    swapped = one_step(tmp_path, weighted(cross_entropy), **options).modules
    torch.testing.assert_close(swapped.aside.weight, plain.aside.weight, rtol=0, atol=0)
    assert not torch.equal(swapped.body.weight, plain.body.weight)


@pytest.mark.parametrize("as_compute_cost", [False, True])
@pytest.mark.parametrize("name", COSTS)
def test_focal_takes_the_place_and_the_weight_of_the_classification_loss(
    tmp_path, name, as_compute_cost
):
    def written_out(hparams, scores, aside, batch):
        own = scores.log_softmax(-1)[range(12), batch["word"]]
        focal = -((1 - own.exp()) ** 2 * own).mean()
        return 0.3 * focal + 0.7 * cross_entropy(aside, batch["speaker"])

    loss = weighted(None if as_compute_cost else COSTS[name])
    swapped = one_step(tmp_path, loss, compute_cost=COSTS[name], objective="focal")
    expected = one_step(tmp_path, written_out)
    torch.testing.assert_close(swapped.modules.state_dict(), expected.modules.state_dict())


def test_a_summed_compute_cost_stays_summed(tmp_path):
    for cost in (nn.CrossEntropyLoss(reduction="sum"), partial(cross_entropy, reduction="sum")):
        plain = one_step(tmp_path, weighted(None), compute_cost=cost)
        swapped = one_step(tmp_path, weighted(None), compute_cost=cost, objective="ce")
        torch.testing.assert_close(swapped.modules.state_dict(), plain.modules.state_dict())


def test_a_loss_that_leaves_clips_out_is_not_replaced(tmp_path):
    def masked(hparams, scores, aside, batch):
        return cross_entropy(scores[batch["size"] > 1], batch["word"][batch["size"] > 1])

    for loss in (masked, weighted(partial(cross_entropy, ignore_index=0))):
        with pytest.raises(InputError, match="leaves some clips out"):
            one_step(tmp_path, loss, objective="focal")


def test_another_columns_encoder_does_not_name_the_classes(tmp_path):
    brain = one_step(tmp_path, weighted(cross_entropy))
    rows = [{"site": site, "word": word} for site, word in zip("xzyx", "abca", strict=True)]
    for column, expected in {"site": [], "word": ["a", "b", "c"]}.items():
        brain.hparams.encoder = CategoricalEncoder()
        brain.hparams.encoder.update_from_iterable(sorted(row[column] for row in rows))
        assert find_label_names(brain, torch.eye(3)[[0, 1, 2, 0]], rows) == expected


def test_a_further_term_on_the_same_scores_stays(tmp_path):
    def loss(hparams, scores, aside, batch, first):
        return first(scores, batch["word"]) + mse_loss(scores, aside.detach())

    def with_margin(scores, labels):
        return aam(scores.tanh()[:, None], labels[:, None])

    aam = LogSoftmaxWrapper(AdditiveAngularMargin(0.2, 1))
    expected = one_step(tmp_path, partial(loss, first=cross_entropy))
    swapped = one_step(tmp_path, partial(loss, first=with_margin), compute_cost=aam, objective="ce")
    torch.testing.assert_close(swapped.modules.state_dict(), expected.modules.state_dict())


def test_a_loss_that_cannot_be_told_apart_is_refused(tmp_path):
    def twice(hparams, scores, aside, batch):
        return 9 * cross_entropy(scores, batch["word"]) + cross_entropy(scores, aside.softmax(-1))

    one_step(tmp_path, lambda _, scores, aside, b: by_hand(scores, b["word"]), objective="focal")
    for loss in (weighted(by_hand), twice):
        with pytest.raises(InputError, match="which part of the recipe's loss to replace"):
            one_step(tmp_path, loss, objective="focal", label_key="word")


def test_it_finds_the_labels_that_the_classifier_is_trained_on(tmp_path, capsys):
    brain = one_step(tmp_path, weighted(cross_entropy), objective="prototypes")
    said = capsys.readouterr().err
    assert "added to the recipe's cross_entropy" in said and "labels are 'word'" in said
    assert "8 inputs of 'classifier'" in said and "but no model" in said
    brain.evaluate(CLIPS, progressbar=False, test_loader_kwargs={"batch_size": 12})
    assert results(tmp_path / "protos")["test_stage"]["speaker_error"] == 0.25

    with pytest.raises(InputError, match="on 'word', and not on 'speaker'"):
        one_step(tmp_path, weighted(cross_entropy), label_key="speaker")

    def soft(hparams, scores, aside, batch):
        return cross_entropy(scores, batch["one_hot"])

    with pytest.raises(InputError, match=r"does not train its classifier on 'speaker'.* one-hot"):
        one_step(tmp_path, soft, ["sig", "one_hot", "speaker"], objective="prototypes")


def test_under_sgd_the_default_pull_starts_at_a_hundredth(tmp_path):
    def logged_pull(name, optimizer):
        one_step(tmp_path / name, weighted(cross_entropy), optimizer=optimizer, seed=0)
        log = (tmp_path / name / "prototype_log.txt").read_text()
        return float(re.findall(r"prototype term: ([^,]*)", log)[0])

    whole = logged_pull("adam", torch.optim.Adam)
    assert logged_pull("sgd", torch.optim.SGD) == pytest.approx(whole / 100, rel=0.01)


@pytest.mark.parametrize("as_compute_cost", [False, True])
@pytest.mark.parametrize("name", ["torch", "speechbrain"])
def test_focal_keeps_a_temperature_that_the_recipe_learns(tmp_path, name, as_compute_cost):
    def focal(scores, labels):
        own = scores.log_softmax(-1)[range(12), labels]
        return -((1 - own.exp()) ** 2 * own).mean()

    def with_temperature(cost):
        def loss(hparams, scores, aside, batch):
            temperature = 0.2 + aside.square().mean()
            return (cost or hparams.compute_cost)(scores / temperature, batch["word"])

        return loss

    loss = with_temperature(None if as_compute_cost else COSTS[name])
    swapped = one_step(tmp_path, loss, compute_cost=COSTS[name], objective="focal")
    expected = one_step(tmp_path, with_temperature(focal))
    torch.testing.assert_close(swapped.modules.state_dict(), expected.modules.state_dict())
