"""The `DataLoader` of a run's clips."""

import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from speechbrain_protos.data.batch import ClipBatch
from speechbrain_protos.data.items import ClipDataset, Draw
from speechbrain_protos.data.sampler import ShuffledBatches
from speechbrain_protos.errors import InputError

_OF_WORKERS = ("num_workers", "persistent_workers", "prefetch_factor", "multiprocessing_context")


@dataclass
class _Unread:
    """A batch that a worker could not read. The main process can mend the cache, or report why."""

    draws: list[Draw]


@dataclass
class _Reader(Dataset):
    dataset: ClipDataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitems__(self, keys: list[int | Draw]) -> ClipBatch | _Unread:
        draws = [self.dataset.drawn(key) for key in keys]
        try:
            return ClipBatch([self.dataset[draw] for draw in draws], draws)
        except InputError:
            if get_worker_info() is None:
                raise
            return _Unread(draws)


class ClipLoader(DataLoader):
    """Loads only the items that training needs, and copies each batch to the device a step ahead.

    `compute_features` is for the features that are not cached. `options` are a `DataLoader`'s.
    """

    def __init__(
        self,
        clips: ClipDataset,
        is_training: bool,
        compute_features: Callable[..., Any],
        **options: Any,
    ):
        examples = clips.examples
        self.clips = clips.with_ids(clips.data_ids)
        self.clips.is_training &= is_training
        if clips.has_replaced("label_encoded"):
            _check_labels(clips)
        is_cached = examples.has_fixed_features and not clips.has_replaced("sig")
        is_cached &= not (self.clips.is_training and examples.trains_on_waveforms)
        is_cached |= clips.has_replaced("features")
        self._compute_features = None if is_cached else compute_features
        if not is_cached and examples.shift and is_training:
            raise InputError(
                "This run corrects its cached vectors, so it needs the run's own `sig`."
            )

        keys = dict(clips.pipeline.output_mapping)
        if not is_cached:
            keys = {"sig": "sig"} | {name: key for name, key in keys.items() if key != "features"}
        elif not clips.has_chosen_keys:
            del keys["sig"]  # the batch reads it if it is asked for
        self.clips.set_output_keys(keys)

        # Our items draw nothing at random, so a resumed epoch need not load its first batches.
        is_ours = isinstance(options.get("batch_sampler"), ShuffledBatches) or not is_training
        self.is_stateless = is_ours and not clips.has_added_items
        # Workers only get in the way of stacking a few tensors that are in memory.
        is_instant = (
            self.is_stateless and "sig" not in keys and all(c.in_memory for c in examples.caches)
        )
        if is_instant or not options.get("num_workers"):
            options = {name: value for name, value in options.items() if name not in _OF_WORKERS}
        defaults: dict[str, Any] = {
            "pin_memory": examples.device.startswith("cuda"),
            "persistent_workers": self.is_stateless and bool(options.get("num_workers")),
            "worker_init_fn": _ignore_signals,
        }
        super().__init__(_Reader(self.clips), collate_fn=_as_it_is, **defaults | options)

    def __iter__(self) -> Iterator[ClipBatch]:  # type: ignore[override]
        self._running = super().__iter__()
        return self._one_ahead(self._running)

    def close(self) -> None:
        """End the workers. They ignore the SIGTERM that would end them at exit."""
        running = vars(self).pop("_running", None)
        self._iterator = None
        if hasattr(running, "_shutdown_workers"):  # torch has no public way
            running._shutdown_workers()

    def _one_ahead(self, batches: Iterator[Any]) -> Iterator[ClipBatch]:
        ready = None
        for batch in batches:
            if isinstance(batch, _Unread):
                batch = ClipBatch([self.clips[draw] for draw in batch.draws], batch.draws)
            batch.attach(self.clips, self._compute_features)
            batch.to(self.clips.examples.device)
            if ready is not None:
                yield ready
            ready = batch
        if ready is not None:
            yield ready


def _check_labels(clips: ClipDataset) -> None:
    """The report and the model name the classes by the run's own numbers."""
    for position, index in enumerate(clips.indices):
        row = clips.static_items(Draw(position, None))
        given = clips.pipeline.compute_specific(["label_encoded"], row)["label_encoded"]
        if (
            torch.as_tensor(given).flatten().tolist()
            != clips.examples.label_encoded(index).tolist()
        ):
            raise InputError(
                f"Your label_encoded of {row['id']} is not the run's. Number the classes in the "
                "order of experiment.labels, or leave that item as it is."
            )


def _as_it_is(batch: Any) -> Any:
    return batch


def _ignore_signals(worker: int) -> None:
    """Make a worker ignore stop signals, so that the main process has time to save."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
