"""`outlier_score`: how odd a row is among the training rows. About 1 is ordinary.

A row can be odd in four ways, and one is enough:

    isolated    its nearest rows are far away
    remote      so is any large group of rows, even if a few like it are close by
    stray       it is more isolated than the rows in its part of the space usually are
    unexplained the autoencoder does not reconstruct it

Each is measured on a log scale, on which the median row has 0 and one row in a hundred passes 1.
The score follows the soft maximum of the four. All that it knows of the training rows is the
neurons' `Contents`, and stand-in rows drawn from those.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from dnm_spark.analysis.contents import Contents, log_error
from dnm_spark.analysis.nearby import Groups, Nearby, pooled
from dnm_spark.som.search import Matches, Search

WEIGHTS = np.array([2, 2, 1, 1])  # of the four ways, in the order above
SHARPNESS = 6  # of their soft maximum
NARROWEST_SCALE = np.log(1.25)  # where rows hardly differ, a small difference stays ordinary

#: The fewest and the most stand-in rows, and the values that they hold in between.
STAND_INS, STAND_IN_VALUES = (1024, 8192), 1 << 23

#: One stand-in in so many is the centre of such a group, which holds this share of them all.
LARGE_GROUPS, LANDMARKS = (32, 0.02), (8, 0.0117)

#: Up to this many rows, each one's nearest rows are searched for. Beyond it they are guessed, and
#: searched for only for the share of rows, falling to `SEARCHED_SHARE`, that could then be oddest.
ALL_SEARCHED, SEARCHED_SHARE = 100_000, 0.02

_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class OutlierModel:
    """What a `Scorer` needs to know of a map's training rows."""

    contents: Contents
    large_groups: Groups
    landmarks: np.ndarray  # points that are spread as the rows are
    usual_isolation: np.ndarray  # round each landmark
    floor: float  # is added to distances, which are 0 among repeated rows
    medians: np.ndarray  # of the four measures
    scales: np.ndarray  # from those to their 99th percentiles
    guess: np.ndarray  # the coefficients that guess a row's isolation from its clues
    doubt: float  # twice the typical error of that guess
    search_above: float  # a row that could score this much is searched for; 0 for every row

    @staticmethod
    def learn(
        contents: Contents, shape: tuple[int, int], seed: int = 0, threads: int = 1
    ) -> "OutlierModel":
        """Learn from what the neurons of a map of this `shape` hold."""
        contents = pooled(contents, shape)  # a model gets shared
        points, bmus, log_errors = _stand_ins(contents, np.random.default_rng(seed))
        nearby, among = Nearby(contents, shape, threads), Search(points, threads=threads)
        distances = nearby.distances(points)
        median, high, most = np.quantile(distances, [0.5, 0.99, 1])
        floor = float(max(median / 10, high / 50) or most / 50 or 1e-30)
        members, beside = (
            among.nearest(points[: len(points) // one_in], count=round(share * len(points)))
            for one_in, share in (LARGE_GROUPS, LANDMARKS)
        )
        model = OutlierModel(
            contents=contents,
            large_groups=Groups.of(points[own] for own in members.neurons),
            landmarks=points[: len(beside.neurons)].copy(),
            usual_isolation=np.median(distances[beside.neurons], axis=1),
            floor=floor,
            medians=np.zeros(len(WEIGHTS)),
            scales=np.ones(len(WEIGHTS)),
            guess=np.zeros(4),
            doubt=0.0,
            search_above=0.0,
        )
        scorer, isolation = Scorer(model, shape, threads), np.log(distances + floor)
        around = scorer.surroundings(points, log_errors)
        medians, highs = np.quantile(model.measures(isolation, around), [0.5, 0.99], axis=1)
        model = replace(model, medians=medians, scales=np.maximum(highs - medians, NARROWEST_SCALE))
        if (share := max((ALL_SEARCHED / contents.hits.sum()) ** 2, SEARCHED_SHARE)) >= 1:
            return model
        clues = scorer.clues(points, bmus, around)
        guess = np.linalg.lstsq(clues.T, isolation, rcond=None)[0]
        doubt = 2 * float(np.std(isolation - guess @ clues))
        limit = np.quantile(_combined(model.measures(guess @ clues + doubt, around)), 1 - share)
        return replace(model, guess=guess, doubt=doubt, search_above=float(limit))

    @property
    def map_share(self) -> float:
        """The share of the rows' variance that the codebook leaves unexplained."""
        variance = self.contents.variance
        return self.contents.left / variance if variance else 1.0

    def as_arrays(self) -> dict[str, np.ndarray]:
        """The model as named arrays, for storing."""
        parts = vars(self).copy()
        for name in "contents", "large_groups":
            parts |= {f"{name}.{field}": x for field, x in parts.pop(name)._asdict().items()}
        return {name: np.asarray(part) for name, part in parts.items()}

    @staticmethod
    def of_arrays(arrays: Mapping[str, np.ndarray]) -> "OutlierModel":
        """Read what `as_arrays` gave. Other arrays are ignored."""
        parts: dict[str, Any] = {name: x if x.ndim else float(x) for name, x in arrays.items()}
        for name, kind in ("contents", Contents), ("large_groups", Groups):
            parts[name] = kind(*(parts[f"{name}.{field}"] for field in kind._fields))
        return OutlierModel(**{field.name: parts[field.name] for field in fields(OutlierModel)})

    def fits(self, n_neurons: int, n_features: int) -> bool:
        """Whether its arrays suit each other, and a map of this size."""
        neurons, *per_neuron, _ = self.contents
        points = self.contents.means, self.large_groups.means, self.landmarks
        return (
            all(len(part) == len(neurons) for part in per_neuron)
            and all(x.shape[1:] == (n_features,) and np.isfinite(x).all() for x in points)
            and bool(0 <= neurons.min() <= neurons.max() < n_neurons)
        )

    def measures(self, isolation: np.ndarray, around: "Surroundings") -> np.ndarray:
        """(4, rows): how odd each row is in each way, given the logarithm of its `isolation`."""
        logs = [isolation, around.remoteness, isolation - around.usual_isolation, around.error]
        return (np.stack(logs) - self.medians[:, None]) / self.scales[:, None]


class Surroundings(NamedTuple):
    """What is cheap to know of each row, as logarithms."""

    remoteness: np.ndarray
    usual_isolation: np.ndarray
    error: np.ndarray


class Scorer:
    """Scores rows on a map of this `shape`. It builds search trees, so keep one for many calls."""

    def __init__(self, model: OutlierModel, shape: tuple[int, int], threads: int = 1) -> None:
        self._model, self._nearby = model, Nearby(model.contents, shape, threads)
        self._landmarks = Search(model.landmarks, threads=threads)
        # With its spread as one more coordinate, the distance to a group is a plain distance.
        means, spreads = model.large_groups
        self._groups = Search(np.c_[means, np.sqrt(spreads)].astype(np.float32), threads=threads)

    def scores(
        self, points: np.ndarray, bmus: np.ndarray, unexplained: np.ndarray | None = None
    ) -> np.ndarray:
        """The score of each row, from its `as_points` vector and any reconstruction error."""
        model, scores, odd = self._model, np.empty(len(points)), np.arange(len(points))
        around = self.surroundings(points, log_error(unexplained, len(points)))
        if model.search_above:
            # Not a matrix product, whose rounding depends on how many rows there are.
            guessed = (model.guess[:, None] * self.clues(points, bmus, around)).sum(axis=0)
            scores = _combined(model.measures(guessed, around))
            at_most = _combined(model.measures(guessed + model.doubt, around))
            odd = np.flatnonzero(at_most >= model.search_above)
        theirs = Surroundings(*(part[odd] for part in around))
        scores[odd] = _combined(model.measures(self._isolation(points[odd]), theirs))
        return scores.astype(np.float32)

    def expected(self, points: np.ndarray) -> np.ndarray:
        """For each point, the mean of the rows that it is odd beside."""
        around = self.surroundings(points, np.zeros(len(points)))
        isolated, remote, stray, _ = self._model.measures(self._isolation(points), around)
        large = self._model.large_groups.means[self._nearest_group(points).neurons[:, 0]]
        by_remoteness = remote > np.maximum(isolated, stray)
        return np.where(by_remoteness[:, None], large, self._nearby.centres(points))

    def surroundings(self, points: np.ndarray, log_errors: np.ndarray) -> Surroundings:
        model, remoteness = self._model, self._nearest_group(points).distances[:, 0]
        usual = np.log(model.usual_isolation + model.floor)
        landmarks = self._landmarks.nearest(points).neurons[:, 0]
        return Surroundings(np.log(remoteness + model.floor), usual[landmarks], log_errors)

    def clues(self, points: np.ndarray, bmus: np.ndarray, around: Surroundings) -> np.ndarray:
        """(4, points): what hints at each point's isolation without a search for its neighbours."""
        rough = np.log(self._nearby.rough_distances(points, bmus) + self._model.floor)
        return np.stack([rough, around.remoteness, around.usual_isolation, np.ones(len(points))])

    def _isolation(self, points: np.ndarray) -> np.ndarray:
        return np.log(self._nearby.distances(points) + self._model.floor)

    def _nearest_group(self, points: np.ndarray) -> Matches:
        return self._groups.nearest(np.pad(points, [(0, 0), (0, 1)]))


def _combined(measures: np.ndarray) -> np.ndarray:
    """Scores, from the soft maximum of each point's measures: 1 where that is 0, and 3 at 1."""
    largest = measures.max(axis=0)
    terms = np.exp(SHARPNESS * (measures - largest)) * (WEIGHTS / WEIGHTS.sum())[:, None]
    soft = largest + np.log(terms.sum(axis=0)) / SHARPNESS
    return np.where(soft > 0, 1 + 2 * soft, np.exp(2 * np.minimum(soft, 0)))


def _stand_ins(contents: Contents, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Rows drawn from a Gaussian for each neuron: their points, neurons and `log_error`s."""
    edges, n_features = contents.mass.cumsum() / contents.mass.sum(), contents.means.shape[1]
    count = int(np.clip(STAND_IN_VALUES // n_features, *STAND_INS))
    # Steps of the golden ratio spread any head of the draws evenly over the map.
    drawn = edges[:-1].searchsorted((random.random() + np.arange(count) * _GOLDEN_RATIO) % 1)
    points = random.standard_normal((count, n_features), np.float32)
    points *= np.sqrt(contents.spreads[drawn, None] / n_features)
    points += contents.means[drawn]
    return points, contents.neurons[drawn], random.normal(*contents.log_errors[drawn].T)
