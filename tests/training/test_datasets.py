"""A run's data is SpeechBrain's: dynamic items, filters, samplers and loader options."""

import pytest
import speechbrain as sb
import torch
from helpers import results, run_cli
from speechbrain.dataio.dataset import DynamicItemDataset
from speechbrain.dataio.sampler import DynamicBatchSampler

from speechbrain_protos import InputError, PrototypeBrain, open_experiment


class Watching(PrototypeBrain):
    def on_fit_start(self):
        super().on_fit_start()
        self.seen = []

    def on_fit_batch_start(self, batch, should_step):
        self.seen.append(batch)


def fit(experiment, train=None, **options):
    hparams = experiment.hparams
    arguments = hparams["modules"], hparams["opt_class"], hparams, experiment.run_opts
    brain = Watching(*arguments, hparams["checkpointer"])
    train = train or experiment.datasets["train"]
    brain.fit(hparams["epoch_counter"], train, train_loader_kwargs=options)
    return brain


@pytest.fixture
def experiment(recipe):
    with open_experiment(recipe("number_of_epochs: 1\n")) as opened:
        yield opened


def test_a_dynamic_item_reaches_the_batch(experiment):
    train = experiment.datasets["train"]
    assert isinstance(train, DynamicItemDataset)
    train.add_dynamic_item(lambda size: torch.tensor([size == "big"]), "size", "is_big")
    train.set_output_keys(["id", "features", "label_encoded", "is_big"])
    for batch in fit(experiment).seen:
        assert batch.is_big.data[:, 0].tolist() == [c.columns["size"] == "big" for c in batch.clips]


def test_a_replaced_signal_is_what_the_model_hears(experiment):
    train = experiment.datasets["train"]
    train.add_dynamic_item(lambda duration: torch.zeros(4_000), "duration", "sig")
    features = fit(experiment).seen[0].features.data
    torch.testing.assert_close(features, features[:1].expand_as(features))


def test_a_filtered_and_sorted_set_trains_in_its_order(experiment, tmp_path):
    train = experiment.datasets["train"]
    short = train.filtered_sorted(key_max_value={"duration": 0.6}, sort_key="duration")
    brain = fit(experiment, short, batch_size=4, shuffle=False)
    seconds = torch.cat([batch.duration for batch in brain.seen]).tolist()
    assert seconds == sorted(seconds) and max(seconds) < 0.6 and 0 < len(seconds) < len(train)
    experiment.publish(brain)
    assert results(tmp_path / "run")["test"]["count"] == 12


def test_a_batch_sampler_makes_the_batches(experiment):
    train = experiment.datasets["train"]
    sampler = DynamicBatchSampler(train, max_batch_length=2, num_buckets=2, shuffle=False)
    expected = {frozenset(train.data_ids[index] for index in batch) for batch in sampler}
    assert {frozenset(b.id) for b in fit(experiment, batch_sampler=sampler).seen} == expected


def test_the_files_loader_options_apply(recipe):
    lines = "number_of_epochs: 1\ndataloader_options: {batch_size: 7, drop_last: True}\n"
    with open_experiment(recipe(lines)) as experiment:
        count = len(experiment.datasets["train"])
        assert [len(batch.id) for batch in fit(experiment).seen] == [7] * (count // 7)


def test_speechbrains_own_loader_takes_the_dataset(experiment):
    batch = next(
        iter(sb.dataio.dataloader.make_dataloader(experiment.datasets["test"], batch_size=3))
    )
    assert len(batch.sig.data) == len(batch.features.data) == len(batch.label_encoded.data) == 3


@pytest.mark.parametrize(
    "option", ["collate_fn: !name:speechbrain.dataio.batch.PaddedBatch", "looped_nominal_epoch: 2"]
)
def test_speechbrains_own_loaders_leave_a_model(recipe, tmp_path, option):
    run_cli("train", *recipe(f"dataloader_options:\n    {option}\n")).succeeds()
    assert results(tmp_path / "run")["test"]["count"] == 12
    assert (tmp_path / "run/model/model.json").exists()


def test_a_misspelt_loader_option_is_named(recipe):
    run_cli("train", *recipe("dataloader_options: {shufle: True}\n")).fails("'shuffle'")


def test_labels_in_another_order_are_refused(experiment):
    train, labels = experiment.datasets["train"], experiment.labels
    other = train.filtered_sorted()
    other.add_dynamic_item(
        lambda n: torch.tensor([labels[::-1].index(n)]), "label", "label_encoded"
    )
    with pytest.raises(InputError, match="order of experiment"):
        fit(experiment, other)
    train.add_dynamic_item(lambda n: torch.tensor([labels.index(n)]), "label", "label_encoded")
    assert fit(experiment).seen
