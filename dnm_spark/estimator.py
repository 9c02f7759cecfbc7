"""`SOM`, the scikit-learn face of the map."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from dnm_spark.analysis.clusters import cluster_tree
from dnm_spark.analysis.contents import ContentSums
from dnm_spark.analysis.umatrix import umatrix
from dnm_spark.errors import DnmError
from dnm_spark.som.checks import checked_rows, for_training
from dnm_spark.som.compiled import all_cores, read_only
from dnm_spark.som.devices import Device, new_search, new_source, resolve
from dnm_spark.som.lattice import Topology
from dnm_spark.som.neighbourhood import Neighbourhood
from dnm_spark.som.online import train_online
from dnm_spark.som.plan import Plan
from dnm_spark.som.rows import Rows
from dnm_spark.som.search import NO_NEURON, Matches, Metric, Search
from dnm_spark.som.start import Start
from dnm_spark.som.summary import Sampling, summarise
from dnm_spark.som.training import train


class SOM(TransformerMixin, BaseEstimator):
    """A batch self-organizing map with an exact, pruned search.

    Time grows in proportion to the rows and about with the cube root of the neurons; memory with
    rows plus neurons. NaN is a missing value. Features are used as given, so scale them first.

    Parameters
    ----------
    shape : (rows, cols), optional
        By default a neuron per row, from 100 to a million, in the proportions of the data.
    topology : "rect" or "hex"
    toroidal : bool
        Join opposite edges. A hexagonal torus needs an even number of rows.
    metric : "euclidean", "cosine" or "manhattan"
    neighbourhood : "gaussian" or "bubble"
    init : "pca", "sample", "random" or a (rows, cols, features) codebook
        A codebook of the map's shape is trained further; a smaller one is grown.
    sigma : sequence of float, optional
        Replaces the coarse-to-fine schedule with the textbook one: a full epoch per width. For a
        bubble these are radii.
    final_sigma : float, optional
        The width, in neurons, at which the coarse-to-fine schedule ends. Smaller fits the rows
        more closely and folds the map more. By default 1 to 1.5, or more where rows are scarce.
    epochs : int
        Passes over every row at the final width.
    algorithm : "batch" or "online"
        "online" is the trainer of Zheng and Hamel's paper: `steps` single rows at a constant
        `learning_rate`, in a shrinking flat disc. It is Euclidean, runs on one thread, and takes
        time in proportion to steps x neurons x features.
    steps : int
    learning_rate : float
    warm_start : bool
        Let `fit` start from the current `codebook_`.
    n_jobs : int, optional
        Threads; all cores by default. The map is the same for any number.
    device : "cpu", "cuda" or "auto"
        "cuda" searches and sums on the first visible NVIDIA GPU, and is meant to give the same
        map. It has not run on hardware, so "auto" is the CPU.
    random_state : int, RandomState or None

    Attributes
    ----------
    codebook_ : (rows, cols, features) read-only array, float32 if the training data was
    labels_ : each training row's neuron, `row * cols + col`, or -1 if it has no features
    lattice_ : the map's geometry

    Examples
    --------
    >>> X = [[0.0, 0.0], [0.1, 0.0], [5.0, 5.0], [5.1, 5.0]]
    >>> som = SOM(shape=(1, 2), sigma=[1, 0.1]).fit(X)
    >>> som.labels_
    array([0, 0, 1, 1])
    >>> round(som.quantization_error(X), 3)
    0.05
    """

    def __init__(
        self,
        shape: tuple[int, int] | None = None,
        topology: Topology = "rect",
        toroidal: bool = False,
        *,
        metric: Metric = "euclidean",
        neighbourhood: Neighbourhood = "gaussian",
        init: Start | np.ndarray = "pca",
        sigma: Sequence[float] | None = None,
        final_sigma: float | None = None,
        epochs: int = Plan.epochs,
        algorithm: Literal["batch", "online"] = "batch",
        steps: int = 100_000,
        learning_rate: float = 0.6,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: Device = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.shape = shape
        self.topology = topology
        self.toroidal = toroidal
        self.metric = metric
        self.neighbourhood = neighbourhood
        self.init = init
        self.sigma = sigma
        self.final_sigma = final_sigma
        self.epochs = epochs
        self.algorithm = algorithm
        self.steps = steps
        self.learning_rate = learning_rate
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        errors: ArrayLike | None = None,
    ) -> Self:
        """Train on `X` (n, features). With `errors` of that shape, distances are chi-square."""
        going_on = self.warm_start and hasattr(self, "codebook_")
        plan = Plan(
            shape=self.shape,
            topology=self.topology,
            toroidal=self.toroidal,
            metric=self.metric,
            neighbourhood=self.neighbourhood,
            init=self.codebook_ if going_on else self.init,
            sigma=self.sigma,
            final_sigma=self.final_sigma,
            epochs=self.epochs,
            seed=self._seed(),
        )
        rows = self._rows(X, errors, sample_weight, reset=not going_on)
        self.codebook_: np.ndarray = read_only(self._train(for_training(rows, self.metric), plan))
        self.lattice_ = plan.lattice(self.codebook_.shape)
        self.labels_ = self._bmus(rows)
        return self

    def fit_predict(self, X: ArrayLike, y: None = None, **fit_arguments: Any) -> np.ndarray:
        return self.fit(X, **fit_arguments).labels_

    def fit_transform(self, X: ArrayLike, y: None = None, **fit_arguments: Any) -> np.ndarray:
        return self._positions(self.fit_predict(X, **fit_arguments))

    def predict(self, X: ArrayLike, errors: ArrayLike | None = None) -> np.ndarray:
        """Each row's best-matching unit; the lowest neuron wins a tie, and -1 is none."""
        return self._bmus(self._rows(X, errors))

    def transform(self, X: ArrayLike, errors: ArrayLike | None = None) -> np.ndarray:
        """Each row's (map_row, map_col), shape (n, 2); -1 for a row with no features."""
        return self._positions(self.predict(X, errors))

    def best_units(self, X: ArrayLike, errors: ArrayLike | None = None) -> Matches:
        """The best and second-best `neurons` of each row and their `distances`, both (n, 2)."""
        rows = self._rows(X, errors)
        return self._search().nearest(rows.values, rows.errors, count=2)

    def quantization_error(self, X: ArrayLike, errors: ArrayLike | None = None) -> float:
        """The mean distance from a row to its best-matching unit."""
        parts = [
            (np.nansum(found.distances), np.count_nonzero(found.neurons != NO_NEURON))
            for found in self._in_batches(self._rows(X, errors), 1)
        ]
        return float(np.divide(*np.sum(parts, axis=0)))

    def topographic_error(self, X: ArrayLike, errors: ArrayLike | None = None) -> float:
        """The share of rows whose two best units do not touch on the lattice."""
        parts = [
            (found.apart(self.lattice_).sum(), np.count_nonzero(found.neurons[:, 0] != NO_NEURON))
            for found in self._in_batches(self._rows(X, errors), 2)
        ]
        return float(np.divide(*np.sum(parts, axis=0)))

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Minus the quantization error, so that higher is better."""
        return -self.quantization_error(X)

    def umatrix(self) -> np.ndarray:
        """Each neuron's mean Euclidean distance to its neighbours, shape (rows, cols)."""
        check_is_fitted(self, "codebook_")
        return umatrix(self.codebook_, self.lattice_)

    def clusters(self, X: ArrayLike, n_clusters: int | None = None) -> np.ndarray:
        """Each neuron's cluster, (rows, cols), from all the rows of `X`; the largest is 0.

        There are `n_clusters` or, by default, as many as have valleys in density between them.
        """
        rows, seed, threads = self._rows(X, None), self._seed(), self._threads()
        summary = summarise(rows, Sampling(seed, 0, 1), threads)
        adder = ContentSums.fitting(summary, self.codebook_, self.metric)
        sums = np.zeros((self.lattice_.size, adder.columns), np.int64)
        for batch in rows.batches((1 << 23) // self.n_features_in_ + 1):
            adder.add(sums, self.codebook_, batch, self._bmus(batch))
        contents = adder.contents(sums, self.codebook_)
        tree = cluster_tree(contents, self.codebook_, self.metric, n_clusters, seed, threads)
        return tree.clusters(n_clusters).reshape(self.lattice_.shape)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        check_is_fitted(self, "codebook_")
        return np.array(["map_row", "map_col"], dtype=object)

    def _train(self, rows: Rows, plan: Plan) -> np.ndarray:
        threads, source_of = self._threads(), partial(new_source, device=self.device)
        if self.algorithm == "batch":
            return train(source_of(rows, self.metric, threads), plan, threads, in_memory=source_of)
        if self.algorithm != "online":
            raise DnmError(f"algorithm must be batch or online, not {self.algorithm!r}.")
        if self.metric != "euclidean" or rows.errors is not None:
            raise DnmError("The online algorithm is Euclidean, and takes no measurement errors.")
        if self.sigma is not None or self.final_sigma is not None:
            raise DnmError("The online algorithm has its own schedule; leave the widths unset.")
        if resolve(self.device) == "cuda":
            raise DnmError("The online algorithm runs on the CPU; use device cpu or auto.")
        start = train(source_of(rows, self.metric, threads), replace(plan, sigma=[]), threads)
        lattice = plan.lattice(start.shape)
        return train_online(rows, start, lattice, self.steps, self.learning_rate, plan.seed)

    def _rows(self, X: Any, errors: Any, weights: Any = None, reset: bool = False) -> Rows:
        if not reset:
            check_is_fitted(self, "codebook_")
            known, given = getattr(self, "feature_names_in_", None), getattr(X, "columns", None)
            if known is not None and given is not None and list(known) != list(given):
                missing = [name for name in known if name not in given]
                if missing:
                    raise DnmError(
                        f"X lacks the column '{missing[0]}', which the map was fitted on."
                    )
                order = [list(given).index(name) for name in known]
                X, errors = X[list(known)], None if errors is None else np.take(errors, order, 1)
        values = validate_data(
            self, X, reset=reset, dtype=[np.float64, np.float32], order="C", ensure_all_finite=False
        )
        names = getattr(self, "feature_names_in_", None)
        return checked_rows(values, weights, errors, self.metric, names, self._threads())

    def _search(self) -> Search:
        # The tree is kept between calls, which is safe because the codebook cannot be written to.
        key = self.metric, self._threads(), self.device
        cached = self.__dict__.get("_cached_search")
        if cached is None or cached[0] is not self.codebook_ or cached[1] != key:
            self.codebook_ = read_only(self.codebook_)
            cached = self._cached_search = self.codebook_, key, new_search(self.codebook_, *key)
        return cached[2]

    def _in_batches(self, rows: Rows, count: Literal[1, 2]) -> Iterator[Matches]:
        search = self._search()
        for batch in rows.batches(search.batch_rows):
            yield search.nearest(batch.values, batch.errors, count)

    def _bmus(self, rows: Rows) -> np.ndarray:
        parts = [found.neurons[:, 0] for found in self._in_batches(rows, 1)]
        return np.concatenate(parts, dtype=np.int64)

    def _positions(self, bmus: np.ndarray) -> np.ndarray:
        positions = np.stack(np.divmod(bmus, self.lattice_.cols), axis=1)
        positions[bmus == NO_NEURON] = NO_NEURON
        return positions

    def _seed(self) -> int:
        random = check_random_state(self.random_state)
        given = isinstance(self.random_state, Integral)
        return int(self.random_state if given else random.randint(2**31))  # type: ignore[arg-type]

    def _threads(self) -> int:
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or self.n_jobs == 0):
            raise DnmError(
                f"n_jobs must be None or a whole number other than 0, not {self.n_jobs!r}."
            )
        jobs = self.n_jobs or -1
        return jobs if jobs > 0 else max(all_cores() + 1 + jobs, 1)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_cached_search"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = []  # positions are whole numbers
        return tags
