"""The ridge solver on rows that have no class, one or several."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge as Reference

from speechbrain_protos.data.ridge_cv import RidgeInputs
from speechbrain_protos.model.ridge import Ridge, SufficientStatistics, with_bias_input
from speechbrain_protos.tasks.several_labels import SeveralLabels


def problem(count, width):
    torch.manual_seed(count)
    labels = (torch.rand(count, 3) < 0.35).float()
    assert {0, 1, 2} <= set(labels.sum(dim=1).tolist())
    return torch.randn(count, width), labels, torch.randn(3, 4)


def reference(vectors, targets, weights=None):
    return Reference(3.0, fit_intercept=False).fit(with_bias_input(vectors), targets, weights)


@pytest.mark.parametrize(("count", "width"), [(20, 90), (60, 9)])
def test_weighted_rows_give_scikit_learns_solution_compact_or_not(count, width):
    vectors, labels, prototypes = problem(count, width)
    weights = torch.rand(count) * (torch.arange(count) % 5 > 0)
    sums = SufficientStatistics.empty(width).with_rows(with_bias_input(vectors), labels, weights)
    expected = reference(vectors, labels @ prototypes, weights.numpy()).coef_.T
    for form in (sums, sums.compact()):
        found = Ridge(form, prototypes, balance=False).weights(3.0)
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_held_out_embeddings_are_those_of_a_solve_without_the_group():
    vectors, labels, prototypes = problem(60, 9)
    groups = [index // 20 for index in range(60)]
    clips = RidgeInputs(range(60), lambda i: vectors[i][None], labels, groups, SeveralLabels("abc"))
    indices, (found,) = clips.held_out(clips.ridge(prototypes, balance=False), [3.0])
    assert sorted(indices) == list(range(60))
    for index, embedding in zip(indices, found, strict=True):
        kept = torch.tensor(groups) != groups[index]
        solved = reference(vectors[kept], labels[kept] @ prototypes)
        expected = solved.predict(with_bias_input(vectors[index][None]))[0]
        np.testing.assert_allclose(embedding, expected, atol=1e-3)
