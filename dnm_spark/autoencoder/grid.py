"""Where features lie for convolutions: in an image, or along one row of pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dnm_spark.settings import AutoencoderSettings


@dataclass(frozen=True)
class Grid:
    """An image, padded below and to the right so that every stage can halve it."""

    image: tuple[int, ...]  # height, width, channels
    stages: int

    @staticmethod
    def of(settings: AutoencoderSettings, n_values: int) -> "Grid | None":
        """The grid for rows of `n_values` features; None if the network is dense."""
        image = settings.image_shape(n_values)
        return Grid(image, len(settings.filters)) if settings.convolutional else None

    def pool(self, stage: int) -> tuple[int, int]:
        """The pooling factors of a stage: 2, or 1 for a side that is down to one pixel."""
        height, width, _ = self.image
        return 1 + (height > 2**stage), 1 + (width > 2**stage)

    def sides(self, stage: int) -> tuple[int, int]:
        """The height and width that enter a stage, or leave the last."""
        sides = -(-np.array(self.image[:2]) // 2**self.stages)
        for later in range(stage, self.stages):
            sides *= self.pool(later)
        return int(sides[0]), int(sides[1])

    @property
    def width(self) -> int:
        """The number of values in the padded image."""
        return math.prod(self.sides(0)) * self.image[2]

    def places(self, used: Sequence[bool]) -> np.ndarray:
        """The position of each `used` value in the padded image."""
        padded = np.arange(self.width).reshape(*self.sides(0), -1)
        return np.compress(used, padded[: self.image[0], : self.image[1]])
