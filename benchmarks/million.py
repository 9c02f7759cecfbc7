"""A million neurons against fastersom's ten thousand, both for ten full epochs."""

import math

from benchmarks import inputs, peers
from benchmarks.measure import table, timed
from dnm_spark import SOM


def run() -> None:
    row, X = table("1,000,000 x 12 rows", "Library", "Map", "Seconds"), inputs.jittered(1_000_000)
    row("SOM, default schedule", "1000x1000", timed(lambda: SOM((1000, 1000)).fit(X))[0])
    widths = peers.widths(1000)
    row(
        "SOM, ten full epochs",
        "1000x1000",
        timed(lambda: SOM((1000, 1000), sigma=widths).fit(X))[0],
    )
    seconds, batch, _ = peers.race("fastersom", X, X[:10_000].reshape(100, 100, -1), math.inf)
    row(f"fastersom, ten full epochs, batch {batch}", "100x100", seconds)
