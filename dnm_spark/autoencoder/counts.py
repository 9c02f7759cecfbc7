"""Training on the counts behind the prepared rows, with a negative binomial likelihood.

The decoder gives each gene's log rate, and a cell's expected count is that rate times its total.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dnm_spark.autoencoder.network import Layer, Network, forward
from dnm_spark.autoencoder.ranks import Ranks
from dnm_spark.tables.counts import CountScale

#: A count of mean m has variance m + m^2 / this.
INVERSE_DISPERSION = 4.0
_SAMPLE_ROWS = 4096
_RIDGE = 1e-3


def deviances(counts: Any, log_means: Any, ops: Any = np) -> Any:
    """Half the deviance of each count: how much less likely it is than at its own best mean."""
    theta = INVERSE_DISPERSION
    at_best = counts * ops.log(counts + 1e-12) - (counts + theta) * ops.log(counts + theta)
    return at_best + (counts + theta) * ops.log(ops.exp(log_means) + theta) - counts * log_means


class CountBaseline(NamedTuple):
    """The model in which all cells are alike, from which the decoder starts."""

    scale: CountScale
    log_rates: np.ndarray
    deviance: float  # of a typical row, and the unit of the loss

    @staticmethod
    def of(
        scale: CountScale, values: np.ndarray, totals: np.ndarray, ranks: Ranks
    ) -> "CountBaseline":
        """Fit it to every rank's sample of prepared rows."""
        real = np.flatnonzero(totals > 0)[:_SAMPLE_ROWS]
        totals = totals[real, None]
        counts = scale.counts(values[real], totals)
        sums = np.nansum(counts, axis=0), (totals * ~np.isnan(counts)).sum(axis=0)
        seen, exposure = ranks.sum(np.array(sums, float))
        log_rates = np.log((seen + 0.5) / (exposure + 1)).astype(np.float32)
        own = np.nansum(deviances(counts, log_rates + np.log(totals)), dtype=float)
        deviance, n_rows = ranks.sum(np.array([own, len(real)]))
        return CountBaseline(scale, log_rates, max(deviance / n_rows, 1.0))


def with_readout(
    network: Network, values: np.ndarray, weights: np.ndarray, ranks: Ranks
) -> Network:
    """Replace the layer that gives log rates by the one that best gives the prepared `values`.

    The stored network then decodes like any other, and needs no totals.
    """
    *first, _ = network.decoder
    real = values[weights > 0]
    hidden = forward(first, network.encode(real)) if first else network.encode(real)
    hidden = np.column_stack([hidden, np.ones(len(real), np.float32)])
    gram = ranks.sum(hidden.T.astype(float) @ hidden)
    moments = ranks.sum((hidden.T @ np.nan_to_num(network.inlet(real), copy=False)).astype(float))
    gram.flat[:: len(gram) + 1] += _RIDGE * np.append(np.diag(gram)[:-1] + 1, 0)
    solved = np.linalg.solve(gram, moments).astype(np.float32)
    return replace(network, decoder=[*first, Layer(solved[:-1], solved[-1], "linear")])
