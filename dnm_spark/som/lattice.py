"""Where the neurons lie on the map, and which of them touch."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dnm_spark.errors import DnmError

Topology = Literal["rect", "hex"]


@dataclass(frozen=True)
class Lattice:
    """A grid of `rows` x `cols` neurons, numbered `row * cols + col`, one unit apart.

    On a hexagonal lattice the odd rows lie half a unit to the right.
    """

    rows: int
    cols: int
    topology: Topology = "rect"
    toroidal: bool = False

    def __post_init__(self) -> None:
        if self.rows < 1 or self.cols < 1:
            raise DnmError(f"A map needs at least one row and one column, not {self}.")
        if self.topology == "hex" and self.toroidal and self.rows % 2:
            raise DnmError(f"A hexagonal torus needs an even number of rows, not {self.rows}.")

    def __str__(self) -> str:
        return f"{self.rows}x{self.cols}"

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.cols

    @property
    def size(self) -> int:
        return self.rows * self.cols

    @property
    def row_spacing(self) -> float:
        return math.sqrt(3) / 2 if self.topology == "hex" else 1.0

    @property
    def row_shifts(self) -> tuple[float, ...]:
        """How far right each row starts; the pattern repeats down the map."""
        return (0.0, 0.5) if self.topology == "hex" else (0.0,)

    def positions(self, neurons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (y, x) coordinates of the given neurons."""
        row, col = np.divmod(neurons, self.cols)
        return row * self.row_spacing, col + (row & 1) * self.row_shifts[-1]

    def distance(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The distance on the map between neurons `a` and `b`, the short way round a torus."""
        (ay, ax), (by, bx) = self.positions(a), self.positions(b)
        dy, dx = np.abs(ay - by), np.abs(ax - bx)
        if self.toroidal:
            dy = np.minimum(dy, self.rows * self.row_spacing - dy)
            dx = np.minimum(dx, self.cols - dx)
        return np.hypot(dy, dx)

    def touch(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Whether `a` and `b` are neighbours: one of eight on rect, one of six on hex."""
        return self.distance(a, b) < 1.5

    def neighbours(self) -> np.ndarray:
        """Each neuron's neighbours, clockwise from the upper left: (size, 8 or 6), -1 for none."""
        row = np.arange(self.rows, dtype=np.int32)[:, None]
        col = np.arange(self.cols, dtype=np.int32)
        moves: list[tuple[int, int | np.ndarray]]
        if self.topology == "hex":
            odd = row % 2
            moves = [(-1, odd - 1), (-1, odd), (0, 1), (1, odd), (1, odd - 1), (0, -1)]
        else:
            moves = [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)]
        found = np.empty((len(moves), self.rows, self.cols), np.int32)
        for k, (down, right) in enumerate(moves):
            r, c = row + down, col + right
            if self.toroidal:
                r, c = r % self.rows, c % self.cols
            inside = (r >= 0) & (r < self.rows) & (c >= 0) & (c < self.cols)
            found[k] = np.where(inside & ((r != row) | (c != col)), r * self.cols + c, -1)
            if self.toroidal and min(self.shape) < 3:  # two moves can reach the same neuron
                found[k][(found[:k] == found[k]).any(axis=0)] = -1
        return found.reshape(len(moves), -1).T

    def halved(self) -> "Lattice":
        """The same kind of lattice with about half as many rows and columns."""
        rows = -(-self.rows // 2)
        if self.topology == "hex" and self.toroidal:
            rows += rows % 2
        return replace(self, rows=rows, cols=-(-self.cols // 2))


def z_order(neurons: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The order of the neurons along a Z-order curve, on which most steps are short."""
    row, col = np.divmod(neurons.astype(np.int64), shape[1])
    bits = range(max(shape).bit_length())
    return np.argsort(sum((row >> b & 1) << 2 * b + 1 | (col >> b & 1) << 2 * b for b in bits))
