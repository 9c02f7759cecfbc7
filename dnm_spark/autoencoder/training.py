"""The training loop that every rank runs, in step with the others.

Every decision rests on sums over all ranks, and every rank takes the same number of rounds
whatever its shard holds, so none can be left waiting.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import keras
import numpy as np
import tensorflow as tf

from dnm_spark.autoencoder.architectures import KerasAutoencoder, as_arrays
from dnm_spark.autoencoder.clustering import neurons_and_centres
from dnm_spark.autoencoder.counts import with_readout
from dnm_spark.autoencoder.feed import Feed
from dnm_spark.autoencoder.losses import Objective
from dnm_spark.autoencoder.network import Network, Trained
from dnm_spark.autoencoder.ranks import EpochReport, Ranks
from dnm_spark.autoencoder.rare import RareRows, overlooked_groups
from dnm_spark.autoencoder.shard import Extras, Shard
from dnm_spark.autoencoder.steps import Steps
from dnm_spark.autoencoder.stopping import SLOWDOWN, Stopping
from dnm_spark.errors import DnmError
from dnm_spark.settings import Settings

FINE_TUNING_MAPS, STEPS_PER_MAP = 8, 128

#: In fewer rows than the first, no group is rare. A rank looks for groups in up to the second.
RARE_GROUP_ROWS = 10_000, 1 << 20
RARE_GROUP_STEPS = 4096  # at most
TOLERATED_LOSS = 1.02  # of the validation loss before those steps


class Training:
    """Trains the autoencoder on one rank's shard.

    A shard's rows are values, any `extras` and a weight. `used` marks the values among the table's.
    """

    def __init__(
        self,
        shard: Shard,
        used: Sequence[bool],
        settings: Settings,
        ranks: Ranks,
        extras: Extras = Extras(),
    ):
        settings = settings.changed({"loss": "counts" if extras.counts else "squared"})
        self._shard, self._settings, self._ranks = shard, settings, ranks
        self.feed = Feed(shard, used, settings, ranks, extras)
        keras.utils.set_random_seed(settings.seed)  # every rank gets the same first weights
        self._model = KerasAutoencoder(sum(used), self.feed.grid, settings, extras.n_batches)
        self._objective = Objective(self._model, self.feed.inlet, settings, self.feed.baseline)
        self.steps = self._new_steps()

    def run(
        self, on_epoch: Callable[[EpochReport], None], state: dict[str, np.ndarray] | None = None
    ) -> Trained:
        """Train to the end; only rank 0 calls `on_epoch`.

        With an `EpochReport.state`, training goes on from there, exactly as it would have.
        """
        feed, best = self.feed, None
        compresses = self._settings.n_latent(n_features := len(feed.inlet.mean)) < n_features
        stopping = Stopping(self._settings, feed.rounds * feed.steps, compresses)
        if state:
            best = state["best"]
            self.steps.restore(state)
            for loss in state["losses"].tolist():
                stopping.record(loss)
            for _ in range(len(stopping.losses) * feed.rounds):
                feed.next_round()  # brings the shuffle and the noise to where they were

        def now() -> dict[str, np.ndarray]:
            return dict(self.steps.state(), best=np.array(best), losses=np.array(stopping.losses))

        while not stopping.finished:
            self.take(feed.rounds, stopping.rate_factor)
            loss, _ = self._validate()
            if loss < min(stopping.losses, default=math.inf):
                best = self.steps.weights()
            stopping.record(loss)
            with self._ranks.on_request(now) as gathered:
                if self._ranks.rank == 0:
                    number = len(stopping.losses)
                    on_epoch(EpochReport(number, stopping.limit, loss, stopping.finished, gathered))
        if self._settings.early_stopping:
            self.steps.assign(best)
            if not feed.baseline:
                self._learn_rare_groups(len(stopping.losses) * feed.rounds // 4)
        if self._settings.cluster_weight:
            self._fine_tune()
        unexplained, network = self._validate()[1], self.without_constants(self.network())
        if feed.baseline:
            values = feed.sample[:, : len(feed.inlet.mean)]
            network = with_readout(network, values, feed.sample[:, -1], self._ranks)
        return Trained(
            network, stopping.losses, unexplained, feed.n_rows, bool(self._ranks.horovod)
        )

    def _new_steps(self) -> Steps:
        return Steps(self._objective, self._ranks, share=self._shard.n_rows / self.feed.n_rows)

    def take(self, rounds: int, rate_factor: float, rare: RareRows | None = None) -> None:
        """Train for some rounds, at this multiple of the first learning rate."""
        self.steps.optimizer.learning_rate = self._settings.learning_rate * rate_factor
        for _ in range(rounds):
            self.steps.round(self.feed.next_round(rare))

    def _validate(self) -> tuple[float, float]:
        batches, weight = self.feed.validation, self.feed.validation_weight
        own = self.steps.evaluate(batches).numpy() if batches else [0, 0]
        loss, unexplained, total = self._ranks.sum(weight * np.array([*own, 1], np.float64))
        if not math.isfinite(loss):
            raise DnmError(
                "The autoencoder's loss diverged; "
                f"try a --learning-rate below {self._settings.learning_rate}."
            )
        return float(loss / total), float(unexplained / total)

    def _learn_rare_groups(self, most_rounds: int) -> None:
        """Train on, with the rows of any groups that the code has overlooked in every batch."""
        feed, network, (fewest, most) = self.feed, self.network(), RARE_GROUP_ROWS
        if feed.n_rows < fewest or most_rounds < 4 or network.n_latent >= len(feed.inlet.mean):
            return
        most = min(most, self._shard.n_rows + len(self._shard.validation))
        rare = overlooked_groups(network, self._shard.blocks(), most) if most else None
        if not self._ranks.sum(np.array([len(rare.values) if rare else 0]))[0]:
            return
        rounds = min(most_rounds, RARE_GROUP_STEPS // feed.steps)
        weights, (loss, _) = self.steps.weights(), self._validate()
        for slowdowns, share in enumerate((2, 4, 4)):
            self.take(rounds // share, SLOWDOWN**slowdowns, rare)
        if self._validate()[0] > TOLERATED_LOSS * loss:
            self.steps.assign(weights)

    def _fine_tune(self) -> None:
        """Train a map, draw rows towards their clusters on it, and repeat."""
        for _ in range(FINE_TUNING_MAPS):
            neurons, centres = neurons_and_centres(
                self.network(), self.feed.sample, self._ranks, self._settings.seed
            )
            if self._objective.map is None:
                self._objective.map = tf.Variable(neurons), tf.Variable(centres)
                self.steps = self._new_steps()  # compiled again, with the new term
            self._objective.map[0].assign(neurons)
            self._objective.map[1].assign(centres)
            self.take(math.ceil(STEPS_PER_MAP / self.feed.steps), SLOWDOWN)

    def network(self) -> Network:
        """The network as it is now, in plain arrays."""
        model = self._model
        return Network(self.feed.inlet, as_arrays(model.encoder), model.decoder_arrays())

    def without_constants(self, network: Network) -> Network:
        """Drop the latent columns that have the same value for every row."""
        # A few rows usually show that every column varies. Only all of them can show the reverse.
        for blocks in [self.feed.sample[:256]], self._shard.blocks():
            low, high = self._range(network, blocks)
            if (low < high).all():
                return network
        constant = low == high
        if constant.all() and self.feed.varies:
            raise DnmError(
                "The autoencoder gives every row the same latent vector; try a lower "
                "--learning-rate or --penalty, or a linear --latent-activation."
            )
        constant[0] &= not constant.all()  # rows that are all equal still need a column
        return network.without(constant, low)

    def _range(self, network: Network, blocks: Iterable[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Each latent column's lowest and highest value, over all ranks."""
        low, high = np.full((2, network.n_latent), [[np.inf], [-np.inf]])
        for rows in blocks:
            latent = network.encode(rows[rows[:, -1] > 0, : len(network.inlet.mean)])
            np.minimum(low, latent.min(axis=0, initial=np.inf), out=low)
            np.maximum(high, latent.max(axis=0, initial=-np.inf), out=high)
        return self._ranks.gather(low[None]).min(axis=0), self._ranks.gather(high[None]).max(axis=0)
