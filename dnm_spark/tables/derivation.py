"""Features worked out from the values read: colours from magnitudes, or asinh of intensities."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from dnm_spark.som.rows import Rows


@dataclass(frozen=True)
class Derivation:
    """How features are derived from the values read: as colours, or by asinh.

    A row of those values starts with `n_bands` magnitudes, and ends with `n_indicators` one-hot
    values.
    """

    n_bands: int = 0
    magnitudes: list[int] = field(default_factory=list)  # bands that are features too
    cofactor: float | None = None
    n_indicators: int = 0

    def names(self, read: list[str]) -> list[str]:
        """Name the derived features, given the names of the values read."""
        colours = [f"{blue} - {red}" for blue, red in pairwise(read[: self.n_bands])]
        return colours + [read[i] for i in self._plain(len(read))]

    def __call__(self, rows: Rows) -> Rows:
        """Derive the features and their errors. This may overwrite `rows`."""
        values, weights, errors = rows
        if self.cofactor:
            measured = values[:, : values.shape[1] - self.n_indicators]
            if errors is not None:
                errors /= np.hypot(self.cofactor, measured)
            np.arcsinh(measured / self.cofactor, out=measured)
        if self.n_bands:
            blue, red = slice(self.n_bands - 1), slice(1, self.n_bands)
            plain = self._plain(values.shape[1])
            values = np.hstack([values[:, blue] - values[:, red], values[:, plain]])
            if errors is not None:
                errors = np.hstack([np.hypot(errors[:, blue], errors[:, red]), errors[:, plain]])
        return Rows(values, weights, errors)

    def restore(self, values: np.ndarray, measured: np.ndarray) -> None:
        """Undo asinh in the `measured` features. Colours stay colours."""
        if self.cofactor:
            values[..., measured] = self.cofactor * np.sinh(values[..., measured].clip(-200, 200))

    def _plain(self, n_read: int) -> list[int]:
        return [*self.magnitudes, *range(self.n_bands, n_read)]
