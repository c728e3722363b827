"""The GLVQ family as scikit-learn estimators, for tables of features."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import check_array, check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from speechbrain_protos.lvq.fitting import fit_head
from speechbrain_protos.lvq.functional import unit_trace
from speechbrain_protos.lvq.head import LVQHead


class _LVQ(ClassifierMixin, BaseEstimator):
    """
    Parameters
    ----------
    prototypes_per_class : int or list of int
        One number for all classes, or one for each, in the order of `classes_`.
    activation : {"sigmoid", "identity", "relu"}
        φ in the loss φ(slope · (d⁺ − d⁻) / (d⁺ + d⁻)).
    slope : float
    regularization : float
        Holds the relevance matrix near the one it starts from, which weighs each feature by its
        inverse variance. Its effect shrinks as the table grows.
    max_iter : int
        Of L-BFGS.
    random_state : int, RandomState or None
        For the k-means start of several prototypes a class.

    Attributes
    ----------
    prototypes_ : array of shape (n_prototypes, n_features)
    prototype_labels_ : array of shape (n_prototypes,)
    relevance_matrix_ : array of shape (n_features, n_features), with trace 1
        In the features' own units. LGMLVQ has one for each prototype.
    classes_, n_iter_, n_features_in_ : as usual in scikit-learn
    """

    _metric: ClassVar[str]

    def __init_subclass__(cls, **options: Any):
        super().__init_subclass__(**options)
        cls.__doc__ = (cls.__doc__ or "") + (_LVQ.__doc__ or "")

    def __init__(
        self,
        prototypes_per_class: int | Sequence[int] = 1,
        *,
        activation: str = "sigmoid",
        slope: float = 10.0,
        regularization: float = 1.0,
        max_iter: int = 60,
        random_state: Any = None,
    ):
        self.prototypes_per_class = prototypes_per_class
        self.activation = activation
        self.slope = slope
        self.regularization = regularization
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> "_LVQ":
        """Learn the prototypes and the metric, and calibrate the probabilities on the same rows.

        A row of weight 2 counts as two rows, and one of weight 0 as none.
        """
        check_scalar(self.slope, "slope", Real, min_val=0, include_boundaries="neither")
        check_scalar(self.regularization, "regularization", Real, min_val=0)
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        table, targets = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(targets)
        given = _checked_weights(sample_weight, len(table))
        self.classes_, classes = np.unique(targets[given > 0], return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("LVQ needs at least two classes, and the data has one class.")

        points, labels, weights = _distinct_rows(table[given > 0], classes, given[given > 0])
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        rank = getattr(self, "n_components", None)
        if rank is not None:
            rank = min(check_scalar(rank, "n_components", Integral, min_val=1), table.shape[1])
        shape = len(self.classes_), table.shape[1]
        head = LVQHead(*shape, self._metric, self.prototypes_per_class, rank, seed=seed).double()
        settings = self.activation, self.slope, self.regularization, self.max_iter
        self.n_iter_ = fit_head(head, points, labels, weights, *settings)
        head.calibrate(points, labels, weights)

        self._head = head.requires_grad_(False)
        self.prototypes_ = head.prototypes.numpy().copy()
        self.prototype_labels_ = self.classes_.repeat(head.counts)
        self.relevance_matrix_ = head.relevance_matrix().numpy()
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class of the nearest prototype."""
        nearest = self._logits(X).argmax(dim=1).numpy()
        return self.classes_[nearest]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """A softmax of minus the distance to each class."""
        return self._logits(X).softmax(dim=1).numpy()

    def _points(self, X: ArrayLike) -> torch.Tensor:
        check_is_fitted(self)
        return torch.tensor(validate_data(self, X, dtype=np.float64, order="C", reset=False))

    def _logits(self, X: ArrayLike) -> torch.Tensor:
        return torch.cat([self._head(rows) for rows in self._points(X).split(4_096)])


def _checked_weights(sample_weight: ArrayLike | None, rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(rows)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,) or weights.min() < 0 or not weights.any():
        raise ValueError(
            f"sample_weight must hold one weight for each of the {rows} rows, none of them "
            "negative and not all zero."
        )
    # Weights that sum to 1 would otherwise be regularised and calibrated as a single row.
    return weights / min(1.0, weights[weights > 0].mean())


def _distinct_rows(
    table: np.ndarray, classes: np.ndarray, weights: np.ndarray
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Sort the rows and merge equal ones, so that neither order nor repetition moves the result."""
    rows, which = np.unique(np.column_stack([classes, table]), axis=0, return_inverse=True)
    totals = np.bincount(which.ravel(), weights)
    return torch.tensor(rows[:, 1:]), torch.tensor(rows[:, 0]).long(), torch.tensor(totals)


class _MatrixLVQ(_LVQ):
    def __init__(
        self,
        prototypes_per_class: int | Sequence[int] = 1,
        *,
        n_components: int | None = None,
        activation: str = "sigmoid",
        slope: float = 10.0,
        regularization: float = 1.0,
        max_iter: int = 60,
        random_state: Any = None,
    ):
        super().__init__(
            prototypes_per_class,
            activation=activation,
            slope=slope,
            regularization=regularization,
            max_iter=max_iter,
            random_state=random_state,
        )
        self.n_components = n_components


class GLVQ(_LVQ):
    """Generalised learning vector quantisation, with Euclidean distance: scale the features first.

    >>> GLVQ().fit([[0.0], [1.0], [8.0], [9.0]], ["a", "a", "b", "b"]).predict([[7.0]]).tolist()
    ['b']
    """

    _metric = "identity"


class GRLVQ(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _LVQ):
    """GLVQ that also learns a relevance for each feature.

    >>> from sklearn.datasets import load_iris
    >>> relevances = GRLVQ().fit(*load_iris(return_X_y=True)).relevance_matrix_.diagonal()
    >>> load_iris().feature_names[relevances.argmax()]
    'petal width (cm)'
    """

    _metric = "diagonal"

    @property
    def _n_features_out(self) -> int:
        return self.prototypes_.shape[1]

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Rescale the features, so that Euclidean distance is the learnt one."""
        return (self._points(X) * unit_trace(self._head.q).abs()).numpy()


class GMLVQ(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _MatrixLVQ):
    """GLVQ that also learns a full relevance matrix, or one of rank `n_components`.

    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> GMLVQ(n_components=2).fit(X, y).transform(X).shape
    (150, 2)
    """

    _metric = "full"

    @property
    def _n_features_out(self) -> int:
        return len(self._head.q)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Project so that Euclidean distance is the learnt one, the leading direction first."""
        points = self._points(X)
        _, lengths, directions = torch.linalg.svd(unit_trace(self._head.q), full_matrices=False)
        return (points @ directions.T * lengths).numpy()


class LGMLVQ(_MatrixLVQ):
    """GMLVQ with a relevance matrix for each prototype, so that class borders can curve.

    >>> from sklearn.datasets import load_iris
    >>> LGMLVQ().fit(*load_iris(return_X_y=True)).relevance_matrix_.shape
    (3, 4, 4)
    """

    _metric = "local"
