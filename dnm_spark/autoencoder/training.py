"""The training loop that every rank runs, in step with the others.

Every decision rests on sums over all ranks, and every rank takes the same number of rounds
whatever its shard holds, so none can be left waiting.
"""

import math
from collections.abc import Callable

import keras
import numpy as np

from dnm_spark.autoencoder.architectures import Autoencoder, as_arrays
from dnm_spark.autoencoder.network import Network, Trained
from dnm_spark.autoencoder.ranks import Ranks
from dnm_spark.autoencoder.shard import Shard
from dnm_spark.autoencoder.steps import Steps
from dnm_spark.autoencoder.stopping import Plateaus
from dnm_spark.errors import DnmError
from dnm_spark.settings import AutoencoderSettings

STEPS_PER_ROUND = 32
VALUES_PER_ROUND = 8 << 20

#: An epoch is a pass over the rows, or this many rows if there are more.
ROWS_PER_EPOCH = 1 << 18


def train(
    shard: Shard,
    settings: AutoencoderSettings,
    seed: int,
    ranks: Ranks,
    on_epoch: Callable[[int, float], None],
) -> Trained:
    """Train on shards whose rows are values, then a weight. `on_epoch` hears (epoch, loss)."""
    n_rows, n_held = ranks.sum(np.array([shard.n_rows, len(shard.validation)])).tolist()
    if n_rows == 0:
        raise DnmError("The autoencoder got no row that has both values and weight.")
    width, batch = shard.validation.shape[1], settings.batch_size
    n_steps = min(max(VALUES_PER_ROUND // (batch * width), 1), STEPS_PER_ROUND)
    rounds = math.ceil(min(n_rows, ROWS_PER_EPOCH) / (ranks.size * n_steps * batch))
    chunks = shard.chunks(n_steps * batch)
    some = next(chunks)
    mean, spread = _level(some, ranks)
    offset, divisor = np.append(mean, 0).astype("f4"), np.array([spread] * (width - 1) + [1], "f4")
    # A handful of rows cannot spare any, and are judged on themselves.
    held = ((shard.validation if n_held else some) - offset) / divisor

    keras.utils.set_random_seed(seed)  # one seed gives every rank the same first weights
    model = Autoencoder(width - 1, settings)
    steps = Steps(model, settings.learning_rate, ranks, share=shard.n_rows / n_rows)
    history: list[float] = []
    plateaus, best = Plateaus(), None
    while len(history) < settings.max_epochs and not plateaus.finished:
        steps.optimizer.learning_rate = settings.learning_rate * plateaus.rate_factor
        for _ in range(rounds):
            steps.round(((next(chunks) - offset) / divisor).reshape(n_steps, batch, width))
        own = [float(steps.total_loss(held)) if len(held) else 0, held[:, -1].sum()]
        loss = float(np.divide(*ranks.sum(np.array(own, np.float64))))
        if not math.isfinite(loss):
            raise DnmError(
                f"The autoencoder's loss diverged in epoch {len(history) + 1}; "
                f"try a --learning-rate below {settings.learning_rate}."
            )
        if loss < min(history, default=math.inf):
            best = steps.weights()
        history.append(loss)
        plateaus.record(loss)
        on_epoch(len(history), loss)
    steps.assign(best)
    network = Network(mean, spread, as_arrays(model.encoder), as_arrays(model.decoder))
    return Trained(network, history, n_rows, horovod=ranks.horovod is not None)


def _level(rows: np.ndarray, ranks: Ranks) -> tuple[np.ndarray, float]:
    """Each feature's mean and one spread for all, so that unscaled tables train as well."""
    values = rows[rows[:, -1] > 0, :-1].astype(np.float64)
    total, count = ranks.sum(
        np.stack([np.nansum(values, axis=0), np.sum(values == values, axis=0)])
    )
    mean = total / np.maximum(count, 1)
    square = ranks.sum(np.array([np.nansum((values - mean) ** 2)]))[0]
    return mean.astype(np.float32), math.sqrt(square / count.sum()) or 1.0
