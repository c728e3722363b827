"""Fit what a trained network needs to reject unknown sounds: its detector and its OOD score."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.splits import sample_by_class
from speechbrain_protos.data.perturbations import in_room
from speechbrain_protos.data.segments import MARGINS
from speechbrain_protos.data.vectors import ClipVectors
from speechbrain_protos.detection import fitting
from speechbrain_protos.detection.pieces import load_pieces
from speechbrain_protos.detection.windows import WindowSynthesiser
from speechbrain_protos.encoders.batching import batch_seconds, by_length, padded
from speechbrain_protos.model.detector import can_detect
from speechbrain_protos.model.novelty import Novelty
from speechbrain_protos.runtime.spec import Rejection
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.training.fit import Fit

_MAX_ROWS, _MAX_HELD_OUT, _MAX_CLIPS = 4_096, 1_000, 1_200
_WEIGHTS_OF_ABSENCE = 2.0, 4.0  # the detector's weight in the OOD score: without negatives, with
_FLOOR_QUANTILE = 0.65  # of held-out scores; the floor hides which clips were trained on
_MIN_ALONE = 4  # single-label clips that each class needs for a detector
_THRESHOLD_GROUP = -1  # the group of clips that set the detector's threshold, and are not fitted
_TOO_FEW = "it had too few held-out clips; add clips, or set --valid_fraction"


class OpenSet:
    """Fits the detector and the rejection, from encoder vectors of training and held-out clips."""

    def __init__(self, fit: Fit):
        assert fit.run and fit.model and fit.train and fit.vectors
        self.run, self.model, self.vectors = fit.run, fit.model, fit.vectors
        self.network, self.train, self.valid = fit.model.network, fit.train, fit.valid
        self.rows = _held_out_rows(fit.train, fit.valid)  # positions in `valid`
        self.held = [fit.valid.indices[row] for row in self.rows] if fit.valid else []
        self.labels = fit.model.task.only_classes(fit.run.data.labels).tolist()
        self.groups = fitting.groups_for(self.labels, fit.run.data.groups)
        self.fold_weights: Tensor | None = None  # if the detector was fitted on held-out clips

    def add_to_model(self) -> None:
        run = self.run
        if can_detect(run.space, run.task) and (any(run.examples.views.values()) or run.negatives):
            self._fit_detector()
        if run.task.needs_rejection:
            self.model.description.rejection = self._fit_rejection()

    def _fit_detector(self) -> None:
        run, network, description = self.run, self.network, self.model.description
        # A fine-tuned encoder overfits its training clips, so held-out clips set the threshold.
        unseen = [] if network.encoder.frozen else [i for i in self.held if self.labels[i] >= 0]
        alone = [index for index in self.train.indices if self.labels[index] >= 0]
        # The windows are made from clips that hold one class alone.
        wanted = run.task.class_sizes(self.train.labels).clip(max=_MIN_ALONE)
        if (run.task.class_sizes(run.data.labels[alone]) < wanted).any():
            return
        indices = run.data.sample(alone, _MAX_CLIPS) + unseen
        groups, order = self.groups.copy(), np.random.default_rng(0).permutation(indices).tolist()
        for index in unseen:
            groups[index] = _THRESHOLD_GROUP
        clips = (
            clip._replace(shift=0.0) if clip.group == _THRESHOLD_GROUP else clip
            for clip in fitting.sounds_of(self.vectors, order, groups)
        )
        seconds = min(description.window_seconds, fitting.LONGEST_WINDOW)
        negatives, views = load_pieces(self._negatives(), seconds), any(run.examples.views.values())
        synthesiser = WindowSynthesiser(clips, negatives, seconds, views)
        cached = map(self.vectors.with_views, order)
        rows = fitting.rows_for(network, synthesiser, cached, True, run.progress)

        detector = fitting.new_detector(rows, len(run.data.names))
        is_unseen = rows.groups == _THRESHOLD_GROUP
        fit = fitting.fit(detector, rows, run.data.names, (~is_unseen).float())
        judged = is_unseen if unseen else ~is_unseen
        description.detection = fitting.detection_for(rows, fit.scores, judged, synthesiser)
        network.detector, network.architecture.detector = detector.to(network.device), True
        if {*self.held} & {*indices} - {*unseen}:
            self.fold_weights = fit.fold_weights
        self.model.sums = self.model.sums._replace(detector=fit.sums)

    def _negatives(self) -> list[Clip]:
        """Return the given negatives, or else the training clips that have no class."""
        if self.run.negatives:
            return self.run.negatives.stretches
        clips = (clip for clip in self.train.clips if not clip.classes)
        return [replace(clip, end=clip.start + clip.seconds) for clip in clips]

    def _fit_rejection(self) -> Rejection:
        """Give the network its `Novelty`, and measure the whole score on held-out clips."""
        network, train, held = self.network, self.train, self.held
        if self.valid is None or len(self.valid.indices) < 4:
            return Rejection(problem=_TOO_FEW)
        fitted = sorted(set(train.indices) - set(held))
        known = [self.vectors.with_views(index) for index in fitted]
        known = [copies[:1] for copies in known] + [copies[1:] for copies in known]
        centres = train.class_means()[:, network.architecture.layout_dim :]
        novelty = Novelty.fit(torch.cat(known)[:_MAX_ROWS], len(fitted), centres)

        vectors = self.vectors.plain(held)
        embeddings = self.valid.embeddings[self.rows].clone()
        if self.run.settings.views:  # even if the views were dropped from training
            _add_room_noise(self.vectors, held, vectors, embeddings)
        novelty.standardise(vectors, embeddings)
        network.novelty = novelty.to(network.device)
        network.architecture.novelty_rank = len(novelty.components)
        vectors, embeddings = vectors.to(network.device), embeddings.to(network.device)
        ood = network.ood(vectors, embeddings, self._held_out_presence(vectors))
        nearest = network.distances(embeddings).amin(dim=1)
        novelty.floors = torch.stack([ood, nearest]).quantile(_FLOOR_QUANTILE, dim=1)
        ood = ood.maximum(novelty.floors[0])
        confidence = network.task.probabilities(network.classify(embeddings)).amax(dim=1)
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


def _held_out_rows(train: Answers, valid: Answers | None) -> list[int]:
    """A bounded sample of the validation clips, which takes from each class in turn."""
    if valid is None:
        return []
    # Ridge's held-out clips are training clips too. Some are kept out of the components.
    count = len(valid.indices)
    if set(valid.indices) & set(train.indices):
        count = max(count // 3, min(count // 2, 20))
    return sample_by_class(valid.task.only_classes(valid.labels[:count]).tolist(), _MAX_HELD_OUT)


def _add_room_noise(
    vectors: ClipVectors, held: Sequence[int], rows: Tensor, embeddings: Tensor
) -> None:
    """Add quiet room noise to every second held-out clip, so the threshold suits real rooms."""
    network, examples, draw = vectors.network, vectors.examples, np.random.default_rng(0)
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
        # Only the change counts, since a ridge model has been trained on the clip.
        embeddings[batch] += output.embeddings.cpu() - vectors.embeddings(indices)
        rows[batch] = output.vectors.cpu()
