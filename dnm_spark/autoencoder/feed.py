"""A rank's shard as the batches that the compiled steps take."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dnm_spark.autoencoder.counts import CountBaseline
from dnm_spark.autoencoder.grid import Grid
from dnm_spark.autoencoder.losses import TrainingBatch
from dnm_spark.autoencoder.network import Inlet
from dnm_spark.autoencoder.ranks import Ranks
from dnm_spark.autoencoder.rare import RareRows
from dnm_spark.autoencoder.shard import Extras, Shard
from dnm_spark.errors import DnmError
from dnm_spark.settings import Settings

#: An epoch is a pass over the rows, or this many rows if there are more.
ROWS_PER_EPOCH = 1 << 18

#: The neighbour term alone squeezes detail into wiggles too small for a map to follow. So the
#: decoder gets each code blurred by this share of the codes' spread, and detail has to stand out.
JITTER = 0.15

#: Counts are mostly noise, so their codes are blurred more, and the encoder sees half their genes.
COUNT_JITTER, GENES_SEEN = 0.5, 0.5
#: Their steps are slow, so they have short epochs, and are judged on few rows.
COUNT_ROWS_PER_EPOCH, COUNT_VALIDATION_ROWS = 1 << 15, 2048

ROWS_PER_RARE_ROW = 32
STEPS_PER_ROUND = 128
VALUES_PER_ROUND = 8 << 20
SAMPLE_ROWS, SAMPLE_VALUES = 16_384, 32 << 20
_NOISE_STARTS = 1 << 18


class Feed:
    """Cuts a rank's shard into rounds of training batches, and holds its validation batches.

    Every rank gets the same number of equal rounds, whatever its shard holds.
    """

    def __init__(
        self, shard: Shard, used: Sequence[bool], settings: Settings, ranks: Ranks, extras: Extras
    ) -> None:
        self.n_rows, n_held = ranks.sum(np.array([shard.n_rows, len(shard.validation)])).tolist()
        if self.n_rows == 0:
            raise DnmError("The autoencoder got no row that has both values and weight.")
        self._random = np.random.default_rng([settings.seed, ranks.rank, 1])
        self._size, n_features = settings.batch_size, sum(used)
        size = min(SAMPLE_ROWS, SAMPLE_VALUES // n_features, shard.n_rows)
        #: Some training rows: the values, any `extras`, and the weight.
        self.sample, self._extras = next(shard.chunks(max(size, 1))), extras
        values, weights = self.sample[:, :n_features], self.sample[:, -1]
        totals = extras.totals(self.sample)
        self.baseline = None
        if extras.counts and totals is not None:
            self.baseline = CountBaseline.of(extras.counts, values, totals, ranks)

        self.grid = grid = Grid.of(settings, len(used))
        inputs = (grid.places(used), grid.width) if grid else (np.arange(n_features), n_features)
        mean, spread = _level(values[weights > 0], ranks)
        self.inlet, self.varies = Inlet(mean, spread or 1.0, *inputs), spread > 0

        per_epoch = COUNT_ROWS_PER_EPOCH if extras.counts else ROWS_PER_EPOCH
        steps = math.ceil(min(self.n_rows, per_epoch) / (ranks.size * self._size))
        most = min(max(VALUES_PER_ROUND // (self._size * self.inlet.width), 1), STEPS_PER_ROUND)
        self.rounds = math.ceil(steps / most)  # in an epoch
        self.steps = math.ceil(steps / self.rounds)  # in a round
        self._chunks = shard.chunks(self.steps * self._size)

        self._neighbours, self._n_pairs = None, math.ceil(self._size / 2)
        if settings.neighbours_weigh(n_features):
            from dnm_spark.autoencoder.neighbours import Neighbours  # loads scikit-learn

            self._neighbours = Neighbours(
                self.inlet.placed(values),
                weights,
                self.inlet,
                self._random,
                extras.batches(self.sample),
                by_angle=bool(extras.counts),
            )

        self._noise = self._jitter = self._seen = None
        shape = (
            self.steps,
            self._size + 2 * self._n_pairs * bool(self._neighbours),
            self.inlet.width,
        )
        if settings.autoencoder == "denoising":
            self._noise = self._normal(shape, settings.noise)
        if extras.counts:
            self._seen = self._stretches(shape, lambda n: self._random.random(n, "f4") < GENES_SEEN)
        if self._neighbours or extras.counts:
            shape = self.steps, self._size, settings.n_latent(n_features)
            self._jitter = self._normal(shape, COUNT_JITTER if extras.counts else JITTER)

        # A handful of rows cannot spare any, and are judged on themselves.
        held = shard.validation if n_held else self.sample
        held = held[:COUNT_VALIDATION_ROWS] if extras.counts else held
        self.validation_weight = float(held[:, -1].sum())
        self.validation = self._validation(held) if self.validation_weight else None

    def next_round(self, rare: RareRows | None = None) -> TrainingBatch:
        """Draw the batches of one round, with any noise, pairs of neighbours and `rare` rows."""
        batches = self._batches(next(self._chunks))
        if self._neighbours:
            batches = batches._replace(pairs=self._neighbours.pairs(self.steps, self._n_pairs))
        if rare and len(rare.values):
            self._mix_in(rare, batches)
        drawn = {"jitter": self._jitter, "noise": self._noise, "seen": self._seen}
        return batches._replace(**{name: next(x) for name, x in drawn.items() if x})

    def _mix_in(self, rare: RareRows, batches: TrainingBatch) -> None:
        """Put rare rows in the place of the first few rows and pairs of every batch."""
        count = math.ceil(self._size / ROWS_PER_RARE_ROW)
        drawn = rare.pairs(self.steps * count, self._random).reshape(2 * self.steps * count, -1)
        rows, companions = self._inputs(drawn).reshape(2, self.steps, count, -1)
        batches.values[:, :count], batches.weights[:, :count] = rows, 1
        if batches.batches is not None:
            batches.batches[:, :count] = self._extras.batches(
                drawn.reshape(2, self.steps, count, -1)[0]
            )
        if self._neighbours:
            batches.pairs[:, :count], batches.pairs[:, self._n_pairs :][:, :count] = (
                rows,
                companions,
            )

    def _normal(self, shape: tuple[int, ...], spread: float) -> Iterator[np.ndarray]:
        return self._stretches(shape, lambda n: spread * self._random.standard_normal(n, "f4"))

    def _stretches(
        self, shape: tuple[int, ...], draw: Callable[[int], np.ndarray]
    ) -> Iterator[np.ndarray]:
        """Yield arrays of random values.

        Drawing those costs more than a step, so rounds take stretches of one supply.
        """
        supply = draw(math.prod(shape) + _NOISE_STARTS)
        while True:
            yield supply[self._random.integers(_NOISE_STARTS) :][: math.prod(shape)].reshape(shape)

    def _validation(self, held: np.ndarray) -> TrainingBatch:
        rows = np.resize(held, (math.ceil(len(held) / self._size) * self._size, held.shape[1]))
        rows[len(held) :, -1] = 0
        rows[:, -1] /= rows[:, -1].mean()
        batches = self._batches(rows)
        if self._neighbours:
            own = None if batches.batches is None else batches.batches[:, : self._n_pairs].ravel()
            pairs = self._neighbours.pairs_of(batches.values[:, : self._n_pairs], own)
            return batches._replace(pairs=pairs)
        return batches

    def _batches(self, rows: np.ndarray) -> TrainingBatch:
        values = self._inputs(rows).reshape(-1, self._size, self.inlet.width)
        no_noise = np.zeros((len(values), 1, 1), np.float32)
        rows = rows.reshape(len(values), self._size, -1)
        extras = self._extras.totals(rows), self._extras.batches(rows)
        return TrainingBatch(values, rows[..., -1], values[:, :0], no_noise, no_noise, *extras)

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        return self.inlet.placed(rows[:, : len(self.inlet.mean)])


def _level(values: np.ndarray, ranks: Ranks) -> tuple[np.ndarray, float]:
    """Each feature's mean and one spread for all, so that unscaled tables train as well."""
    values = values.astype(np.float64)
    sums = np.nansum(values, axis=0), np.sum(values == values, axis=0)
    total, count = ranks.sum(np.stack(sums))
    mean = total / np.maximum(count, 1)
    square = ranks.sum(np.array([np.nansum((values - mean) ** 2)]))[0]
    return mean.astype(np.float32), math.sqrt(square / count.sum())
