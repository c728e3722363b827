"""The additive model of a nuisance's effect on a frozen encoder's vectors."""

import numpy as np
import torch
from sklearn.linear_model import LinearRegression

from speechbrain_protos.data.nuisance_shift import NuisanceShift
from speechbrain_protos.tasks.one_label import OneLabel
from speechbrain_protos.tasks.several_labels import SeveralLabels

CLIPS = range(900)


def simulated(usual_share):
    """Three classes, each with a usual site. Returns the labels, site codes and vectors."""
    draw = np.random.default_rng(0)
    labels = np.arange(len(CLIPS)) % 3
    sites = np.where(draw.random(len(CLIPS)) < usual_share, labels, draw.integers(0, 3, len(CLIPS)))
    vectors = draw.normal(size=(3, 5))[labels] + 3 * draw.normal(size=(3, 5))[sites]
    vectors += 0.1 * draw.normal(size=vectors.shape)
    return torch.tensor(labels), torch.eye(3)[sites], torch.tensor(vectors).float()


def test_the_shift_is_the_sites_part_of_a_least_squares_fit():
    labels, codes, vectors = simulated(usual_share=0.8)
    design = torch.cat([torch.eye(3)[labels][:, 1:], codes[:, 1:]], dim=1)
    reference = LinearRegression().fit(design, vectors).coef_[:, 2:]
    expected = (codes[:, 1:] - codes[:, 1:].mean(dim=0)).numpy() @ reference.T
    shift = NuisanceShift.fit(OneLabel("abc"), codes, labels, CLIPS, vectors)
    np.testing.assert_allclose(shift.of(CLIPS), expected, atol=0.02)


def test_a_site_that_does_not_go_with_the_class_is_left_in():
    labels, codes, vectors = simulated(usual_share=0)
    shift = NuisanceShift.fit(OneLabel("abc"), codes, labels, CLIPS, vectors)
    assert shift.of(CLIPS).std() < 0.1 * vectors.std()


def test_blanks_and_held_out_clips_do_not_bias_it():
    labels, codes, vectors = simulated(usual_share=0.8)
    whole = NuisanceShift.fit(OneLabel("abc"), codes, labels, CLIPS[:600], vectors[:600])
    codes[::4], codes[600:] = torch.nan, 100
    blanked = NuisanceShift.fit(OneLabel("abc"), codes, labels, CLIPS[:600], vectors[:600])
    assert blanked.of(CLIPS).isfinite().all()
    np.testing.assert_allclose(blanked.directions, whole.directions, atol=0.05)


def test_with_several_labels_it_is_the_sites_part_of_a_fit_on_the_label_matrix():
    draw = np.random.default_rng(0)
    labels = (draw.random((900, 4)) < 0.3).astype(np.float32)
    site = (labels[:, 0] + (draw.random(900) > 0.9)) % 2
    vectors = np.c_[labels, 3 * site] @ draw.normal(size=(5, 6)) + 0.1 * draw.normal(size=(900, 6))
    reference = LinearRegression().fit(np.c_[labels, site], vectors).coef_[:, -1]
    tensors = (torch.tensor(values).float() for values in (np.c_[1 - site, site], labels, vectors))
    codes, labels, vectors = tensors
    shift = NuisanceShift.fit(SeveralLabels("abcd"), codes, labels, CLIPS, vectors)
    np.testing.assert_allclose(shift.of(CLIPS), np.outer(site - site.mean(), reference), atol=0.02)
