"""The map as a step before a classifier, after Saraswati, Nguyen, Hagenbuchner and Tsoi (2018)."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.neural_network import MLPClassifier
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dnm_spark.analysis.lookup import ClassLookup
from dnm_spark.estimator import SOM


class MapFeatures(TransformerMixin, BaseEstimator):
    """Appends each row's map position, from -1 to 1, and the classes' shares round it.

    As with scikit-learn's `TargetEncoder`, `fit_transform` takes a row's shares from other folds,
    so that its own label does not reach its features. Scale the features first.

    Parameters
    ----------
    som : SOM, optional
        The map to train; by default `SOM()`.
    shares : bool
        False appends only the position, as the paper does, and needs no labels.
    """

    def __init__(self, som: SOM | None = None, shares: bool = True) -> None:
        self.som = som
        self.shares = shares

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Train the map on `X`, (rows, features), and count the classes `y` on it."""
        self._fit(X, y)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None) -> np.ndarray:
        """Fit, and return `transform(X)` with each row's shares taken from other folds."""
        values, classes = self._fit(X, y)
        shares = np.zeros((len(values), len(self.classes_)))
        bmus = self.som_.labels_
        for own, lookup in ClassLookup.out_of_fold(values, bmus, classes) if self.shares else []:
            found = lookup.probabilities(values[own], self.som_._threads()).toarray()
            shares[own, : found.shape[1]] = found
        return self._joined(values, self.som_._positions(bmus), shares)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return `X` with more columns: two for the position, and one per class."""
        check_is_fitted(self)
        values = validate_data(self, X, reset=False, dtype=[np.float64, np.float32])
        positions = self.som_.transform(values)
        if not self.shares:
            return self._joined(values, positions, values[:, :0])
        shares = self.lookup_.probabilities(values, self.som_._threads())
        return self._joined(values, positions, shares.toarray())

    def _fit(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        if self.shares:
            values, y = validate_data(self, X, y, dtype=[np.float64, np.float32])
            check_classification_targets(y)
        else:
            values, y = validate_data(self, X, dtype=[np.float64, np.float32]), []
        self.classes_, classes = np.unique(y, return_inverse=True)
        self.som_ = clone(SOM() if self.som is None else self.som).fit(values)
        if self.shares:
            self.lookup_ = ClassLookup(values, self.som_.labels_, classes)
        return values, classes

    def _joined(self, values: np.ndarray, positions: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return np.hstack([values, (2 * positions + 1) / self.som_.lattice_.shape - 1, shares])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.shares
        return tags


class MapEnsemble(ClassifierMixin, BaseEstimator):
    """A classifier on `MapFeatures`, averaged with the same classifier on the features alone.

    The first is the better near training rows; the second steadies it far from them.

    Parameters
    ----------
    estimator : classifier with `predict_proba`, optional
        By default an MLP.
    som : SOM, optional
    """

    def __init__(self, estimator: Any = None, som: SOM | None = None) -> None:
        self.estimator = estimator
        self.som = som

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train the map and both classifiers on `X`, (rows, features), and the classes `y`."""
        X, y = validate_data(self, X, y)
        base = MLPClassifier(random_state=0) if self.estimator is None else self.estimator
        self.features_ = MapFeatures(self.som)
        self.with_map_ = clone(base).fit(self.features_.fit_transform(X, y), y)
        self.alone_, self.classes_ = clone(base).fit(X, y), self.features_.classes_
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the mean of both classifiers' probabilities, (rows, classes)."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False)
        with_map = self.with_map_.predict_proba(self.features_.transform(X))
        return (with_map + self.alone_.predict_proba(X)) / 2

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each row's most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]
