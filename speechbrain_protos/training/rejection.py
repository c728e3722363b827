"""Fit what a trained network needs to reject unknown sounds: its detector and its OOD score."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.splits import sample_by_class
from speechbrain_protos.data.negatives import load_pieces
from speechbrain_protos.data.perturbations import in_room
from speechbrain_protos.data.segments import MARGINS
from speechbrain_protos.data.windows import Audio, WindowSynthesiser, with_vectors
from speechbrain_protos.encoders.batching import batch_seconds, by_length, padded
from speechbrain_protos.model.description import Description
from speechbrain_protos.model.novelty import Novelty
from speechbrain_protos.model.ridge import Sums, only_labels
from speechbrain_protos.runtime.spec import Rejection
from speechbrain_protos.scoring.metrics import class_means
from speechbrain_protos.training import detector as fitting
from speechbrain_protos.training.run import Run
from speechbrain_protos.training.trained import Trained

_MAX_ROWS, _MAX_HELD_OUT, _MAX_CLIPS = 4_096, 1_000, 1_200
_WEIGHTS_OF_ABSENCE = 2.0, 4.0  # the detector's weight in the OOD score: without negatives, with
_FLOOR_QUANTILE = 0.65  # of held-out scores; the floor hides which clips were trained on
_MIN_ALONE = 4  # single-label clips that each class needs for a detector
_THRESHOLD_GROUP = -1  # the group of clips that set the detector's threshold, and are not fitted
_TOO_FEW = "it had too few held-out clips; add clips, or set --valid_fraction"


class OpenSet:
    """Fits the detector and the rejection, from encoder vectors of training and held-out clips."""

    def __init__(self, run: Run, trained: Trained):
        self.run, self.trained, self.network = run, trained, run.network
        self.rows = _held_out_rows(trained)  # positions in `trained.valid`
        self.held = [trained.valid.indices[row] for row in self.rows] if trained.valid else []
        self.vectors = dict(trained.vectors)
        self.vectors_of(sorted({*trained.train.indices, *self.held}))
        self.labels = only_labels(run.data.labels)
        self.groups = fitting.groups_for(self.labels, run.data.groups)
        self.fold_weights: Tensor | None = None  # if the detector was fitted on held-out clips

    def vectors_of(self, indices: list[int]) -> Tensor:
        """Each clip's encoder vector. None is computed twice."""
        examples, encoder = self.run.examples, self.network.encoder.eval()
        for batch in examples.in_batches([i for i in indices if i not in self.vectors]):
            embedded = encoder.embed(*examples.encoder_inputs(batch)[0]).cpu()
            self.vectors.update(zip(batch, embedded, strict=True))
        return torch.stack([self.vectors[index] for index in indices]).float()

    def fit_detector(self, description: Description) -> Sums | None:
        """Fit a detector only if the run has augmented copies or negatives."""
        run, network, views = self.run, self.network, any(self.run.examples.views.values())
        if not run.can_detect or not (views or run.negatives):
            return None
        # A fine-tuned encoder overfits its training clips, so held-out clips set the threshold.
        unseen = [] if network.encoder.frozen else [i for i in self.held if self.labels[i] >= 0]
        alone = [index for index in self.trained.train.indices if self.labels[index] >= 0]
        if description.multi_label and not _has_each_class(alone, run):
            return None
        indices = run.data.sample(alone, _MAX_CLIPS) + unseen
        groups = {i: self.groups[i] for i in indices} | dict.fromkeys(unseen, _THRESHOLD_GROUP)
        labels, order = self.labels, np.random.default_rng(0).permutation(indices)
        seconds = min(description.window_seconds, fitting.LONGEST_WINDOW)
        clips = (Audio(run.segments[i].load(), groups[i], labels[i]) for i in order.tolist())
        negatives = load_pieces(self._negatives(), seconds)
        synthesiser = WindowSynthesiser(clips, negatives, seconds, views)
        vectors = (self._with_views(index).numpy() for index in order.tolist())
        cached = chain.from_iterable(map(with_vectors, synthesiser.clips, vectors))
        windows = fitting.windows_for(synthesiser, overlaps=True)
        rows = fitting.Rows.of([*cached, *fitting.encoded(network, windows, run.progress)])

        detector = fitting.new_detector(rows, len(run.data.names))
        is_unseen = rows.groups == _THRESHOLD_GROUP
        fit = fitting.fit(detector, rows, run.data.names, (~is_unseen).float())
        judged = is_unseen if unseen else ~is_unseen
        description.detection = fitting.detection_for(rows, fit.scores, judged, synthesiser)
        network.detector, network.architecture.detector = detector.to(network.device), True
        if {*self.held} & {*indices} - {*unseen}:
            self.fold_weights = fit.fold_weights
        return fit.sums

    def _negatives(self) -> list[Clip]:
        """Return the given negatives, or else the training clips that have no class."""
        if self.run.negatives:
            return self.run.negatives.stretches
        clips = (clip for clip in self.trained.train.clips if not clip.classes)
        return [replace(clip, end=clip.start + clip.seconds) for clip in clips]

    def fit_rejection(self) -> Rejection:
        """Give the network its `Novelty`, and measure the whole score on held-out clips."""
        network, train, held = self.network, self.trained.train, self.held
        if network.architecture.multi_label:  # it can answer that no class is present
            return Rejection()
        if self.trained.valid is None or len(self.trained.valid.indices) < 4:
            return Rejection(problem=_TOO_FEW)
        fitted = sorted(set(train.indices) - set(held))
        known = [self._with_views(index) for index in fitted]
        known = [copies[:1] for copies in known] + [copies[1:] for copies in known]
        identities = train.embeddings[:, network.architecture.layout_dim :]
        centres = class_means(identities, train.labels, network.architecture.num_classes)
        novelty = Novelty.fit(torch.cat(known)[:_MAX_ROWS], len(fitted), centres)

        vectors = torch.stack([self.vectors[index] for index in held])
        embeddings = self.trained.valid.embeddings[self.rows].clone()
        if self.run.settings.views:  # even if the views were dropped from training
            _add_room_noise(self.run, held, vectors, embeddings)
        novelty.standardise(vectors, embeddings)
        network.novelty = novelty.to(network.device)
        network.architecture.novelty_rank = len(novelty.components)
        vectors, embeddings = vectors.to(network.device), embeddings.to(network.device)
        ood = network.ood(vectors, embeddings, self._held_out_presence(vectors))
        nearest = network.distances(embeddings).amin(dim=1)
        novelty.floors = torch.stack([ood, nearest]).quantile(_FLOOR_QUANTILE, dim=1)
        ood = ood.maximum(novelty.floors[0])
        confidence = network.head(embeddings).softmax(dim=1).amax(dim=1)
        return Rejection.fit(ood.tolist(), confidence.tolist())

    def _held_out_presence(self, vectors: Tensor) -> Tensor:
        """Return cross-validated presence scores, and set the detector's scale from them."""
        detector = self.network.detector
        if detector is None:
            return vectors[:, :0]
        presence = detector(vectors)
        if self.fold_weights is not None:
            folds = [self.groups[index] % fitting.FOLDS for index in self.held]
            by_fold = detector.rows(vectors) @ self.fold_weights.to(vectors.device)
            presence = by_fold[folds, range(len(folds))]
        best, weight = presence.amax(dim=1), _WEIGHTS_OF_ABSENCE[bool(self.run.negatives)]
        detector.typical.copy_(torch.stack([best.mean(), weight / (best.std() + 0.02)]))
        return presence

    def _with_views(self, index: int) -> Tensor:
        """A clip's vector, and then its views', if those are at hand."""
        examples = self.run.examples
        cached = self.network.encoder.frozen and not examples.trains_on_waveforms
        return examples.vectors(index) if cached else self.vectors[index][None]


def _has_each_class(indices: list[int], run: Run) -> bool:
    """Whether each class has enough single-label clips to make the detector's windows from."""
    sizes = run.data.labels[indices].sum(dim=0)
    return bool(sizes.min() >= _MIN_ALONE)


def _held_out_rows(trained: Trained) -> list[int]:
    """A bounded sample of the validation clips, which takes from each class in turn."""
    valid = trained.valid
    if valid is None:
        return []
    # Ridge's held-out clips are training clips too. Some are kept out of the components.
    count = len(valid.indices)
    if set(valid.indices) & set(trained.train.indices):
        count = max(count // 3, min(count // 2, 20))
    return sample_by_class(only_labels(valid.labels[:count]), _MAX_HELD_OUT)


def _add_room_noise(run: Run, held: Sequence[int], rows: Tensor, embeddings: Tensor) -> None:
    """Add quiet room noise to every second held-out clip, so the threshold suits real rooms."""
    network, examples, draw = run.network, run.examples, np.random.default_rng(0)
    chosen = sorted(range(1, len(held), 2), key=lambda row: examples.segments[held[row]].seconds)
    lengths = [examples.segments[held[row]].seconds for row in chosen]
    for batch in by_length(chosen, lengths, batch_seconds(examples.device)):
        indices = [held[row] for row in batch]
        noisy = []
        for index in indices:
            margin, snr_db = draw.uniform(0, MARGINS), draw.uniform(25, 45)
            wav = in_room(examples.segments[index].load(), margin, draw, snr_db)
            noisy.append(torch.from_numpy(wav).float())
        wavs, relative_lengths = padded(noisy)
        output = network.encode_waveform(wavs.to(examples.device), relative_lengths)
        clean = network(examples.encoder_inputs(indices))
        # Only the change counts, since a ridge model has been trained on the clip.
        embeddings[batch] += (output.embeddings - clean.embeddings).cpu()
        rows[batch] = output.vectors.cpu()
