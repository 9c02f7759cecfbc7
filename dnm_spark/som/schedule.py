"""Which epochs to run: their lattices, neighbourhood widths and numbers of rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dnm_spark.som.lattice import Lattice
from dnm_spark.som.neighbourhood import Neighbourhood

ROWS_PER_NEURON = 8
FEWEST_ROWS = 2048
EPOCHS_PER_HALVING = 3
NARROWEST_COARSE_SIGMA = 0.9

#: Enough to keep the coarser map's smooth slope in the gaps between rows, and nothing elsewhere.
INERTIA = 1e-4


@dataclass(frozen=True)
class Epoch:
    """One epoch of the schedule: its lattice, its neighbourhood and how many rows it needs."""

    lattice: Lattice
    sigma: float  # in units of this epoch's lattice; for a bubble, the radius
    neighbourhood: Neighbourhood
    rows: int | None = None  # how many distinct rows suffice; None for the whole table
    inertia: float = 0.0  # the old codebook's weight, as a share of a typical neighbourhood's


def textbook(
    lattice: Lattice, sigmas: Sequence[float], neighbourhood: Neighbourhood
) -> list[Epoch]:
    """Schedule one epoch over all rows for each width in `sigmas`."""
    return [Epoch(lattice, float(sigma), neighbourhood) for sigma in sigmas]


def coarse_to_fine(
    lattice: Lattice,
    first_sigma: float,
    last_sigma: float,
    full_epochs: int,
    neighbourhood: Neighbourhood,
) -> list[Epoch]:
    """Narrow the Gaussian from `first_sigma` to `last_sigma`, then settle on the whole table.

    A wide neighbourhood leaves no detail finer than itself, so each narrowing epoch runs on the
    coarsest lattice that can show its result, and on only the rows that such a lattice needs.
    """
    widen = 2 if neighbourhood == "bubble" else 1  # a disc of twice the radius has the same spread
    steps = max(math.ceil(EPOCHS_PER_HALVING * math.log2(first_sigma / last_sigma)), 0)
    epochs = []
    for step in range(steps, 0, -1):
        sigma, coarse = last_sigma * 2 ** (step / EPOCHS_PER_HALVING), lattice
        while max(coarse.shape) > 12 and sigma / 2 >= NARROWEST_COARSE_SIGMA:
            sigma, coarse = sigma / 2, coarse.halved()
        rows = max(ROWS_PER_NEURON * coarse.size, FEWEST_ROWS)
        epochs.append(Epoch(coarse, widen * sigma, neighbourhood, rows, INERTIA))
    return epochs + [Epoch(lattice, widen * last_sigma, neighbourhood, None, INERTIA)] * full_epochs


def default_final_sigma(lattice: Lattice, n_distinct: int) -> float:
    """Choose the width at which the default schedule ends.

    It is usually 1.5 neurons: any narrower, and the sheet folds so much that the topographic error
    exceeds 0.05.

    Small maps cannot fold much and go down to 1. Where neurons far outnumber rows, the width
    keeps up with the gaps between rows, which would otherwise fill with equal neurons.
    """
    by_size = min(max(0.75 + math.sqrt(lattice.size) / 40, 1), 1.5)
    return max(by_size, math.sqrt(lattice.size / n_distinct) / 2)
