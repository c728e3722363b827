"""The batch that a run's Brain gets."""

from collections.abc import Callable
from typing import Any

import torch
from speechbrain.dataio.batch import PaddedBatch, PaddedData
from torch import Tensor

from speechbrain_protos.corpora import Clip
from speechbrain_protos.data.items import ClipDataset, Draw
from speechbrain_protos.distributed import to_device
from speechbrain_protos.encoders.batching import padded


class ClipBatch(PaddedBatch):
    """A `PaddedBatch` that can also give the items that were not loaded with it, such as `sig`.

    Attributes
    ----------
    id : list of str
    sig : PaddedData
        The waveforms at 16 kHz, and their relative lengths.
    features : PaddedData
        The encoder's features of `sig`, usually from the cache.
    label_encoded : PaddedData
        The classes' numbers, [B, 1]. `labels` has them as [B]. If a clip may have any number of
        classes, both are [B, C], with a 1 for each that is present.
    factors : Tensor or None
        The coded factors.
    clips : list of Clip
    """

    def __init__(self, items: list[dict[str, Any]], draws: list[Draw]):
        super().__init__(items, padding_func=_padded)
        self._names = list(items[0])
        self._draws = draws
        self._device = torch.device("cpu")

    def attach(self, dataset: ClipDataset, compute_features: Callable[..., Any] | None) -> None:
        """Give the batch its source. With `compute_features`, `features` come from `sig`."""
        self._dataset, self._compute_features = dataset, compute_features

    @property
    def indices(self) -> list[int]:
        """The clips' indices in the run's corpus."""
        names = (self._dataset.data_ids[draw.position] for draw in self._draws)
        return [self._dataset.data.index_of[name] for name in names]

    @property
    def clips(self) -> list[Clip]:
        return [self._dataset.examples.segments[index].clip for index in self.indices]

    @property
    def labels(self) -> Tensor:
        return labels_in(self)

    @property
    def factors(self) -> Tensor | None:
        return factors_in(self)

    def __getattr__(self, name: str) -> Any:
        dataset = vars(self).get("_dataset")
        if dataset is None or name not in dataset.pipeline.key_to_node:
            raise AttributeError(f"The batch has no item {name!r}.")
        if name == "features" and self._compute_features:
            value = self._compute_features(*self.sig)
        else:
            rows = map(dataset.static_items, self._draws)
            items = [dataset.pipeline.compute_specific([name], row) for row in rows]
            value = _moved(PaddedBatch(items, padding_func=_padded)[name], self._device)
        setattr(self, name, value)
        self._names.append(name)
        return value

    def __getitem__(self, key: str) -> Any:
        if not hasattr(self, key):
            raise KeyError(f"Batch doesn't have key: {key}")
        return getattr(self, key)

    def to(self, device: Any, **options: Any) -> "ClipBatch":
        """Move the tensors, in place as SpeechBrain's batches do."""
        if torch.device(device) != self._device:
            self._device = torch.device(device)
            for name in self._names:
                setattr(self, name, _moved(getattr(self, name), self._device))
        return self


def labels_in(batch: PaddedBatch) -> Tensor:
    """`label_encoded` in the task's form, without the dimension that class numbers gain there."""
    labels = batch.label_encoded.data
    return labels if labels.is_floating_point() else labels[:, 0]


def factors_in(batch: PaddedBatch) -> Tensor | None:
    return batch.factor_codes.data if hasattr(batch, "factor_codes") else None


def _padded(values: list[Tensor]) -> tuple[Tensor, Tensor]:
    """As SpeechBrain's `batch_pad_right`, in one call to torch."""
    data, lengths = padded(values)
    return data, torch.ones(len(values)) if lengths is None else lengths


def _moved(value: Any, device: torch.device) -> Any:
    if not isinstance(value, PaddedData):
        return to_device(value, device) if isinstance(value, Tensor) else value
    on_cpu = getattr(value.lengths, "cpu_copy", value.lengths)
    lengths: Any = to_device(on_cpu, device, dtype=torch.float32, copy=True)
    lengths.cpu_copy = on_cpu  # so that an encoder need not wait to get them back
    return PaddedData(to_device(value.data, device), lengths)
