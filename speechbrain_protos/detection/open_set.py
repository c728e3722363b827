"""Fit what a trained network needs to reject unknown sounds: its detector and its OOD score."""

import logging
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
from speechbrain_protos.detection.rows import rows_for
from speechbrain_protos.detection.sounds import sounds_of, window_for
from speechbrain_protos.detection.threshold import detection_for
from speechbrain_protos.detection.windows import WindowSynthesiser
from speechbrain_protos.encoders.batching import batch_seconds, by_length, padded
from speechbrain_protos.model.detector import MAX_CLASSES, can_detect
from speechbrain_protos.model.novelty import Novelty
from speechbrain_protos.runtime.spec import Rejection
from speechbrain_protos.scoring.answers import Answers
from speechbrain_protos.training.fit import Fit

logger = logging.getLogger(__name__)

_MAX_ROWS, _MAX_HELD_OUT, _MAX_CLIPS = 4_096, 1_000, 1_200
_WEIGHTS_OF_ABSENCE = 2.0, 4.0  # the detector's weight in the OOD score: without negatives, with
_FLOOR_QUANTILE = 0.65  # of held-out scores; the floor hides which clips were trained on
_THRESHOLD_FOLD = -1  # the fold of clips that set the detector's threshold, and are not fitted
_NO_DETECTOR = (
    "The model has no detector, so `detect` will find only sounds with quiet around them."
)
_TOO_FEW = "it had too few held-out clips; add clips, or set --valid_fraction"


class OpenSet:
    """Fits the detector and the rejection, from encoder vectors of training and held-out clips."""

    def __init__(self, fit: Fit):
        assert fit.run and fit.model and fit.train and fit.vectors
        self.run, self.model, self.vectors = fit.run, fit.model, fit.vectors
        self.network = fit.model.network
        self.train = fit.train
        self.valid = fit.valid
        self.rows = _held_out_rows(fit.train, fit.valid)  # positions in `valid`
        self.held = [fit.valid.indices[row] for row in self.rows] if fit.valid else []
        labels = fit.model.task.only_classes(fit.run.data.labels)
        used = [*fit.train.indices, *self.held]
        self.folds = np.zeros(len(labels), int)
        self.folds[used] = fitting.folds_for(
            labels[used].tolist(), [fit.run.data.groups[i] for i in used]
        )
        self.fold_weights: Tensor | None = None  # if the detector was fitted on held-out clips

    def add_to_model(self) -> None:
        run = self.run
        if not can_detect(run.space, run.task):
            logger.info(
                "%s A named model, or one of over %d classes, gets none.", _NO_DETECTOR, MAX_CLASSES
            )
        elif not (any(run.examples.views.values()) or run.negatives):
            logger.info("%s With --negatives or views it would get one.", _NO_DETECTOR)
        else:
            self._fit_detector()
        if run.task.needs_rejection:
            self.model.description.rejection = self._fit_rejection()

    def _fit_detector(self) -> None:
        run = self.run
        network = self.network
        description = self.model.description
        # A fine-tuned encoder overfits its training clips, so held-out clips set the threshold.
        unseen = [] if network.encoder.frozen else self.held
        indices = run.data.sample(list(self.train.indices), _MAX_CLIPS) + unseen
        folds = self.folds.copy()
        order = np.random.default_rng(0).permutation(indices).tolist()
        folds[unseen] = _THRESHOLD_FOLD
        seconds = window_for(self.vectors, order, description.window_seconds)
        sounds = sounds_of(self.vectors, order, folds.tolist(), seconds)
        negatives = load_pieces(self._negatives(), seconds)
        views = any(run.examples.views.values())
        sounds = (s._replace(shift=0.0) if s.fold == _THRESHOLD_FOLD else s for s in sounds)
        synthesiser = WindowSynthesiser(sounds, negatives, seconds, views)
        cache = run.examples.caches[0].store if network.encoder.frozen else None
        rows = rows_for(network, synthesiser, True, run.progress, cache)

        detector = fitting.new_detector(rows, len(run.data.names))
        is_unseen = rows.folds == _THRESHOLD_FOLD
        fit = fitting.fit(detector, rows, run.data.names, (~is_unseen).float())
        judged = is_unseen if is_unseen.any() else ~is_unseen
        description.detection = detection_for(rows, fit.scores, judged, synthesiser)
        description.detection.brief = [run.data.names[n] for n in synthesiser.brief_classes()]
        if description.detection.problem:
            logger.warning("%s", description.detection.why_no_threshold)
        network.detector = detector.to(network.device)
        network.architecture.detector = True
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
            folds = self.folds[self.held].tolist()
            by_fold = detector.rows(vectors) @ self.fold_weights.to(vectors.device)
            presence = by_fold[folds, range(len(folds))]
        best = presence.amax(dim=1)
        weight = _WEIGHTS_OF_ABSENCE[bool(self.run.negatives)]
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
    network = vectors.network
    examples = vectors.examples
    draw = np.random.default_rng(0)
    chosen = sorted(range(1, len(held), 2), key=lambda row: examples.segments[held[row]].seconds)
    lengths = [examples.segments[held[row]].seconds for row in chosen]
    for batch in by_length(chosen, lengths, batch_seconds(examples.device)):
        indices = [held[row] for row in batch]
        noisy = []
        for index in indices:
            margin = draw.uniform(0, MARGINS)
            snr_db = draw.uniform(25, 45)
            wav = in_room(examples.segments[index].load(), margin, draw, snr_db)
            noisy.append(torch.from_numpy(wav).float())
        wavs, relative_lengths = padded(noisy)
        output = network.encode_waveform(wavs.to(examples.device), relative_lengths)
        # Only the change counts, since a ridge model has been trained on the clip.
        embeddings[batch] += output.embeddings.cpu() - vectors.embeddings(indices)
        rows[batch] = output.vectors.cpu()
