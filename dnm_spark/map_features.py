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
    """Adds each row's position on a map, and the share of each class near it, as features.

    The position runs from -1 to 1 along each side. The shares are among about the 20 nearest
    training rows. As with scikit-learn's `TargetEncoder`, `fit_transform` takes a row's shares from
    other folds, so that its own label does not leak into its features. Scale the features first.

    Parameters
    ----------
    som : SOM, optional
        The map to train; by default `SOM()`.
    shares : bool
        False appends only the position, as the paper does, and needs no labels.

    Attributes
    ----------
    som_ : SOM
        The trained map.
    classes_ : array of shape (classes,)
        The classes, in the order of their columns of shares.
    """

    def __init__(self, som: SOM | None = None, shares: bool = True) -> None:
        self.som = som
        self.shares = shares

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Train the map, and count the classes on it.

        Parameters
        ----------
        X : array of shape (rows, features)
        y : array of shape (rows,), optional
            Each row's class. It is required unless `shares` is False.

        Returns
        -------
        self
        """
        self._fit(X, y)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None) -> np.ndarray:
        """Fit, and add the new columns to the training rows, with shares from other folds.

        Parameters
        ----------
        X : array of shape (rows, features)
        y : array of shape (rows,), optional
            As for `fit`.

        Returns
        -------
        array of shape (rows, features + 2 + classes)
            The same columns as `transform` gives.
        """
        values, classes = self._fit(X, y)
        shares = np.zeros((len(values), len(self.classes_)))
        bmus = self.som_.labels_
        for own, lookup in ClassLookup.out_of_fold(values, bmus, classes) if self.shares else []:
            found = lookup.probabilities(values[own], self.som_._threads()).toarray()
            shares[own, : found.shape[1]] = found
        return self._joined(values, self.som_._positions(bmus), shares)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Add the position and the class shares to new rows.

        Parameters
        ----------
        X : array of shape (rows, features)

        Returns
        -------
        array of shape (rows, features + 2 + classes)
            `X`, the position down and across the map, and with `shares` a column per class.
        """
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

    The first does better near the training rows, and the second is more reliable far from them.

    Parameters
    ----------
    estimator : classifier with `predict_proba`, optional
        By default an MLP.
    som : SOM, optional
        The map to train; by default `SOM()`.

    Attributes
    ----------
    features_ : MapFeatures
        The fitted map and its class shares.
    with_map_, alone_ : classifier
        The fitted copies of `estimator`, with and without the map's columns.
    classes_ : array of shape (classes,)
    """

    def __init__(self, estimator: Any = None, som: SOM | None = None) -> None:
        self.estimator = estimator
        self.som = som

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train the map and both classifiers.

        Parameters
        ----------
        X : array of shape (rows, features)
        y : array of shape (rows,)
            Each row's class.

        Returns
        -------
        self
        """
        X, y = validate_data(self, X, y)
        base = MLPClassifier(random_state=0) if self.estimator is None else self.estimator
        self.features_ = MapFeatures(self.som)
        self.with_map_ = clone(base).fit(self.features_.fit_transform(X, y), y)
        self.alone_, self.classes_ = clone(base).fit(X, y), self.features_.classes_
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Average the two classifiers' probabilities.

        Parameters
        ----------
        X : array of shape (rows, features)

        Returns
        -------
        array of shape (rows, classes)
            The columns are in the order of `classes_`.
        """
        check_is_fitted(self)
        X = validate_data(self, X, reset=False)
        with_map = self.with_map_.predict_proba(self.features_.transform(X))
        return (with_map + self.alone_.predict_proba(X)) / 2

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict each row's most probable class.

        Parameters
        ----------
        X : array of shape (rows, features)

        Returns
        -------
        array of shape (rows,)
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]
