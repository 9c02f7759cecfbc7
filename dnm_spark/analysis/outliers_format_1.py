"""The outlier score of a model in format 1, which does not know the neurons' `Contents`."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Format1OutlierModel:
    """Scores how many times worse a row fits than the rows round it on the map.

    The map and the autoencoder each count by the share of variance that they fail to explain.
    """

    typical: np.ndarray  # per neuron, the distance of the rows round it
    map_share: float
    network_share: float

    def as_arrays(self) -> dict[str, np.ndarray]:
        """The model as named arrays, for storing."""
        return {name: np.asarray(part) for name, part in vars(self).items()}

    @staticmethod
    def of_arrays(arrays: Mapping[str, np.ndarray]) -> "Format1OutlierModel":
        """Read what `as_arrays` gave. Other arrays are ignored."""
        return Format1OutlierModel(
            arrays["typical"], float(arrays["map_share"]), float(arrays["network_share"])
        )

    def fits(self, n_neurons: int, _: int) -> bool:
        """Whether it suits a map of this size."""
        return len(self.typical) == n_neurons

    def scores(
        self, neurons: np.ndarray, distances: np.ndarray, unexplained: np.ndarray | None = None
    ) -> np.ndarray:
        """`unexplained` is each row's reconstruction error, as a share of the variance."""
        squares = self.map_share * (distances.astype(np.float64) / self.typical[neurons]) ** 2
        squares += 0 if unexplained is None else unexplained
        scores = np.sqrt(squares / (self.map_share + self.network_share))
        return np.minimum(scores, np.finfo(np.float32).max).astype(np.float32)
