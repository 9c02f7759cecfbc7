"""When to slow down and when to stop, judged by the validation loss."""

import math

PATIENCE = 5  # epochs without a gain, after which the learning rate drops
SLOWDOWN = 0.3
MAX_SLOWDOWNS = 2

# A gain is this share of the loss, plus this share of the data's variance.
RELATIVE_GAIN, ABSOLUTE_GAIN = 0.005, 1e-4


class Plateaus:
    def __init__(self) -> None:
        self.slowdowns = 0
        self._mark, self._stale = math.inf, 0

    def record(self, loss: float) -> None:
        if loss < self._mark * (1 - RELATIVE_GAIN) - ABSOLUTE_GAIN:
            self._mark, self._stale = loss, 0
            return
        self._stale += 1
        if self._stale == PATIENCE:
            self.slowdowns, self._stale = self.slowdowns + 1, 0

    @property
    def rate_factor(self) -> float:
        return SLOWDOWN**self.slowdowns

    @property
    def finished(self) -> bool:
        return self.slowdowns > MAX_SLOWDOWNS
