"""`SOM.fit` against the peers."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from benchmarks import inputs, peers
from benchmarks.measure import figure, table, timed
from dnm_spark import SOM

SIDES = 10, 30, 100, 300
PATIENCE = 4  # seconds, past which a peer's time is extrapolated


def run(tables: Sequence[str] = ("Fashion 12",)) -> None:
    SOM((20, 20), init="random", sigma=[1]).fit(inputs.gaussian(1000, 3))  # compiles
    SOM((20, 20)).fit(inputs.gaussian(1000, 3))
    row = table(
        "Training, ten epochs from one start (~ is extrapolated from a sample of rows)",
        *("Data", "Map", "Library", "Seconds", "Our lead", "Quantization", "Topographic"),
    )
    for name, X in inputs.small_tables():
        for side in SIDES if name in tables else ():
            _compare(row, name, X, side, everything=name == "Fashion 12")


def _compare(
    row: Callable[..., None], name: str, X: np.ndarray, side: int, everything: bool
) -> None:
    shape, sigmas = (side, side), peers.widths(side)
    start = X[np.random.default_rng(0).choice(len(X), side**2, side**2 > len(X))].reshape(
        *shape, -1
    )

    def report(library: str, seconds: str, lead: float | str, codebook: np.ndarray | None) -> None:
        errors: list[object] = ["", ""]
        if codebook is not None:
            judge = SOM(init=codebook.astype(np.float32), sigma=[]).fit(X)
            errors = [f"{judge.quantization_error(X):.4f}", f"{judge.topographic_error(X):.4f}"]
        row(name, f"{side}x{side}", library, seconds, lead, *errors)

    ours, som = timed(lambda: SOM(init=start, sigma=sigmas).fit(X))
    report("SOM, same start and widths", figure(ours), "", som.codebook_)
    fastest = math.inf
    for peer in peers.installed():
        # The slower peers cost minutes even to sample on large maps.
        if peer == "fastersom" or (everything and side <= 100):
            patience = 15 if everything and peer == "fastersom" else PATIENCE
            seconds, batch, codebook = peers.race(peer, X, start, patience)
            fastest = min(fastest, seconds)
            shown = ("~" if codebook is None else "") + figure(seconds)
            report(f"{peer}, batch {batch}" if batch else peer, shown, seconds / ours, codebook)

    variants = {"default schedule": SOM(shape)}
    if everything:
        variants["default schedule to the same last width"] = SOM(shape, final_sigma=sigmas[-1])
        variants["PCA start, same widths"] = SOM(shape, sigma=sigmas)
    for words, estimator in variants.items():
        seconds, som = timed(lambda estimator=estimator: estimator.fit(X))
        report(f"SOM, {words}", figure(seconds), fastest / seconds, som.codebook_)
