"""The GLVQ family as scikit-learn estimators, for tables of features."""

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
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from speechbrain_protos.lvq.fitting import fit_head
from speechbrain_protos.lvq.functional import ACTIVATIONS, unit_trace
from speechbrain_protos.lvq.head import LVQHead


class _LVQ(ClassifierMixin, BaseEstimator):
    """
    Parameters
    ----------
    prototypes_per_class : int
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
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "prototypes_per_class": [Interval(Integral, 1, None, closed="left")],
        "activation": [StrOptions(set(ACTIVATIONS))],
        "slope": [Interval(Real, 0, None, closed="neither")],
        "regularization": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
    }

    def __init_subclass__(cls, **options: Any):
        super().__init_subclass__(**options)
        cls.__doc__ = (cls.__doc__ or "") + (_LVQ.__doc__ or "")

    def __init__(
        self,
        prototypes_per_class: int = 1,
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

    def fit(self, X: ArrayLike, y: ArrayLike) -> "_LVQ":
        """Learn the prototypes and the metric, and calibrate the probabilities on the same rows."""
        self._validate_params()
        table, targets = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(targets)
        self.classes_, classes = np.unique(targets, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("LVQ needs at least two classes, and the data has one class.")

        points, labels = torch.tensor(table), torch.tensor(classes)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        rank = getattr(self, "n_components", None)
        rank = None if rank is None else min(rank, table.shape[1])
        shape = len(self.classes_), table.shape[1]
        head = LVQHead(*shape, self._metric, self.prototypes_per_class, rank, seed=seed).double()
        self.n_iter_ = fit_head(
            head, points, labels, self.activation, self.slope, self.regularization, self.max_iter
        )
        head.calibrate(points, labels)

        self._head = head.requires_grad_(False)
        self.prototypes_ = head.prototypes.numpy().copy()
        self.prototype_labels_ = self.classes_.repeat(self.prototypes_per_class)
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


class _MatrixLVQ(_LVQ):
    _parameter_constraints: ClassVar = {
        **_LVQ._parameter_constraints,
        "n_components": [Interval(Integral, 1, None, closed="left"), None],
    }

    def __init__(
        self,
        prototypes_per_class: int = 1,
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
