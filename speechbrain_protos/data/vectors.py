"""The encoder's vectors of a corpus's clips. Whatever is fitted from vectors reads them here."""

from collections.abc import Sequence

import torch
from torch import Tensor

from speechbrain_protos.data.examples import Examples
from speechbrain_protos.distributed import gather, rank_share
from speechbrain_protos.model.network import Network


class ClipVectors:
    """A frozen encoder's vectors come from the cache. Another's are computed once, and kept.

    Clips are given by their index in the corpus, and all results are on the CPU.
    """

    def __init__(self, examples: Examples, network: Network):
        self.examples, self.network = examples, network
        self.shift = examples.shift  # what `to_fit` takes out
        self._encoded: dict[int, Tensor] = {}

    def plain(self, indices: Sequence[int]) -> Tensor:
        """The vectors of the clips as they are, [clips, D]."""
        if self.network.encoder.frozen:
            return torch.cat([self.examples.caches[0][self.examples.segments[i]] for i in indices])
        self._encode(indices)
        return torch.stack([self._encoded[index] for index in indices])

    def with_views(self, index: int) -> Tensor:
        """A clip's vector, and then those of its views if they are cached: [1 + views, D]."""
        examples = self.examples
        is_cached = self.network.encoder.frozen and not examples.trains_on_waveforms
        views = examples.views.get(index, ()) if is_cached else ()
        return torch.cat([self.plain([index]), *(examples.caches[0][view] for view in views)])

    def shifts(self, indices: Sequence[int]) -> Tensor:
        """What the clips' vectors hold that nothing may be learnt from, as [clips, D] or zeros."""
        return torch.zeros(len(indices), 1) if self.shift is None else self.shift.of(indices)

    def to_fit(self, index: int) -> Tensor:
        return self.with_views(index) - self.shifts([index])

    def plain_to_fit(self, indices: Sequence[int]) -> Tensor:
        return self.plain(indices) - self.shifts(indices)

    @torch.no_grad()
    def embeddings(self, indices: Sequence[int]) -> Tensor:
        """What the network, as it is now, makes of the clips."""
        network = self.network.eval()
        examples = self.examples
        rows = dict[int, Tensor]()
        self._encode(indices)
        for batch in examples.in_batches(indices):
            branch = examples.encoder_inputs(batch, 1) if len(examples.caches) > 1 else None
            output = network(self.plain(batch).to(network.device), branch)
            rows.update(zip(batch, output.embeddings.float().cpu(), strict=True))
        return torch.stack([rows[index] for index in indices])

    def encode_on_all_ranks(self, indices: Sequence[int]) -> None:
        """Share out the work. Every rank must call this."""
        self._encode(indices[rank_share()])
        for part in gather(self._encoded):
            self._encoded.update(part)

    @torch.no_grad()
    def _encode(self, indices: Sequence[int]) -> None:
        encoder = self.network.encoder
        missing = [] if encoder.frozen else [i for i in indices if i not in self._encoded]
        for batch in self.examples.in_batches(missing) if missing else ():
            vectors = encoder.eval().embed(*self.examples.encoder_inputs(batch))
            self._encoded.update(zip(batch, vectors.float().cpu(), strict=True))
