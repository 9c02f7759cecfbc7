"""When to slow down and when to stop, judged by the validation loss."""

import math

from dnm_spark.settings import AutoencoderSettings

# Small tables have short epochs, so these come as (epochs, steps), and the longer one counts.
LIMIT = 200, 6400
PATIENCE = 5, 320  # without a gain, after which the learning rate drops
ENOUGH_PATIENCE = 1024  # steps; on a large table, fewer epochs tell as much

SLOWDOWN = 0.3
MAX_SLOWDOWNS = 2

# A gain is this share of the loss, plus this share of the data's variance.
RELATIVE_GAIN, ABSOLUTE_GAIN = 0.005, 1e-4

#: A code as long as the rows has only the identity to learn, and has done so at this loss.
IDENTITY_LOSS = 1e-3


def epochs_for(length: tuple[int, int], steps_per_epoch: int) -> int:
    """Convert a length given as (epochs, steps) to epochs, by the longer of the two."""
    return max(length[0], math.ceil(length[1] / steps_per_epoch))


class Stopping:
    """Early stopping and the learning rate's schedule, from each epoch's validation loss."""

    def __init__(
        self, settings: AutoencoderSettings, steps_per_epoch: int, compresses: bool = True
    ) -> None:
        self._good_enough = -math.inf if compresses else IDENTITY_LOSS
        self.limit = settings.max_epochs or epochs_for(LIMIT, steps_per_epoch)
        self.losses: list[float] = []
        enough = math.ceil(
            (PATIENCE[1] if settings.loss == "counts" else ENOUGH_PATIENCE) / steps_per_epoch
        )
        self._patience = min(epochs_for(PATIENCE, steps_per_epoch), enough)
        self._early = settings.early_stopping
        self._mark, self._stale, self._slowdowns = math.inf, 0, 0

    def record(self, loss: float) -> None:
        """Take note of an epoch's validation loss."""
        self.losses.append(loss)
        if loss < self._mark * (1 - RELATIVE_GAIN) - ABSOLUTE_GAIN:
            self._mark, self._stale = loss, 0
            return
        self._stale += 1
        if self._stale == self._patience:
            self._slowdowns, self._stale = self._slowdowns + 1, 0

    @property
    def rate_factor(self) -> float:
        """What to multiply the first learning rate by in the next epoch."""
        # A run that will reach its limit still ends slowly, in its last two fifths.
        by_clock = 5 * len(self.losses) // self.limit - 2
        return SLOWDOWN ** max(self._slowdowns * self._early, by_clock)

    @property
    def finished(self) -> bool:
        has_learned = self._slowdowns > MAX_SLOWDOWNS or self._mark < self._good_enough
        return len(self.losses) >= self.limit or (self._early and has_learned)
