"""How the time of `SOM` grows with rows and with neurons."""

import numpy as np

from benchmarks import inputs
from benchmarks.measure import table, timed
from dnm_spark import SOM


def run() -> None:
    X = inputs.jittered(10_000_000)
    _growth("Rows, on 300x300", [(n, 300) for n in (300_000, 1_000_000, 3_000_000, 10_000_000)], X)
    _growth("Neurons, with 4,000,000 rows", [(4_000_000, s) for s in (30, 100, 300, 1000, 2000)], X)


def _growth(title: str, cases: list[tuple[int, int]], X: np.ndarray) -> None:
    row, times = table(title, "Rows", "Map", "fit, seconds", "predict, microseconds a row"), []
    for n_rows, side in cases:
        fit, som = timed(lambda n=n_rows, s=side: SOM((s, s)).fit(X[:n]))
        predict = timed(lambda som=som: som.predict(X[-1_000_000:]))[0]
        row(n_rows, f"{side}x{side}", fit, predict)
        times.append((fit, predict))
    sizes = [n_rows * side**2 for n_rows, side in cases]
    row("Fitted exponent", "", *map(float, np.polyfit(np.log(sizes), np.log(times), 1)[0]))
