"""A split of a run's clips as a `DynamicItemDataset`."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from speechbrain.dataio.dataset import DynamicItemDataset

from speechbrain_protos.data.examples import Examples


class Draw(NamedTuple):
    """A position in a training set, and the number in [0, 1) that picks its view and crop."""

    position: int
    draw: float | None


class _Rows(Mapping[str, dict[str, Any]]):
    """The static items by ID. A row is made when it is read, since a corpus may be large."""

    def __init__(self, examples: Examples, indices: Sequence[int], ids: Sequence[str]):
        self.examples = examples
        self.index_of = {ids[index]: index for index in indices}

    def __getitem__(self, name: str) -> dict[str, Any]:
        index = self.index_of[name]
        clip = self.examples.segments[index].clip
        return {
            **{column: clip.columns.get(column, "") for column in self._columns},
            "wav": str(clip.path),
            "duration": float(self.examples.seconds[index]),
            "label": clip.label,
            "clip_index": index,
            "draw": None,
        }

    def __iter__(self) -> Iterator[str]:
        return iter(self.index_of)

    def __len__(self) -> int:
        return len(self.index_of)

    @cached_property
    def _columns(self) -> set[str]:
        clips = (self.examples.segments[index].clip for index in self.index_of.values())
        taken = {"id", "sig", "features", "branch_features", "label_encoded", "factor_codes"}
        return {column for clip in clips for column in clip.columns} - taken


class ClipDataset(DynamicItemDataset):
    """The static items are `wav`, `duration`, `label` and the manifest's other columns.

    The dynamic ones are `sig` at 16 kHz, the encoder's cached `features` of it, `label_encoded`,
    and any `factor_codes` and `branch_features`. In a training set, `sig` and `features` may be
    those of a view or a crop. `balance` and `min_batches` apply when it is shuffled.
    """

    balance = False
    min_batches = 1
    max_batches: int | None = None

    def __init__(
        self,
        examples: Examples,
        indices: Sequence[int],
        ids: Sequence[str],
        is_training: bool = False,
    ):
        super().__init__(_Rows(examples, indices, ids))
        self.examples, self.is_training = examples, is_training
        drawn = ["sig", "features"]
        fixed = ["label_encoded"]
        if len(examples.caches) > 1:
            drawn.append("branch_features")
        if examples.factors is not None:
            fixed.append("factor_codes")
        for name in drawn:
            self.add_dynamic_item(getattr(examples, name), ["clip_index", "draw"], name)
        for name in fixed:
            self.add_dynamic_item(getattr(examples, name), "clip_index", name)
        self.set_output_keys(["id", "duration", *drawn, *fixed])
        self._first_providers = dict(self.pipeline.key_to_node)
        self.has_chosen_keys = False

    def __getitem__(self, key: int | Draw) -> dict[str, Any]:
        return self.pipeline.compute_outputs(self.static_items(self.drawn(key)))

    def drawn(self, key: int | Draw) -> Draw:
        """A sampler of the recipe's own gives only the position."""
        if isinstance(key, Draw):
            return key
        return Draw(key, torch.rand(()).item() if self.is_training else None)

    def static_items(self, key: Draw) -> dict[str, Any]:
        name = self.data_ids[key.position]
        return self.data[name] | {"id": name, "draw": key.draw}

    @property
    def indices(self) -> list[int]:
        """The clips' indices in the run's corpus."""
        return [self.data.index_of[name] for name in self.data_ids]

    @property
    def has_added_items(self) -> bool:
        return self.pipeline.key_to_node != self._first_providers

    def has_replaced(self, key: str) -> bool:
        """Whether a recipe has added a dynamic item that provides `key` in place of ours."""
        return self.pipeline.key_to_node[key] != self._first_providers[key]

    def set_output_keys(self, keys: Any) -> None:
        super().set_output_keys(keys)
        self.has_chosen_keys = True

    def filtered_sorted(self, *arguments: Any, **options: Any) -> "ClipDataset":
        return self.with_ids(self._filtered_sorted_ids(*arguments, **options))

    def with_ids(self, ids: Sequence[str]) -> "ClipDataset":
        """Some of the clips, with a pipeline of their own."""
        subset = copy.copy(self)
        subset.data_ids, subset.pipeline = list(ids), copy.deepcopy(self.pipeline)
        return subset
