"""`SOM.fit` against the peers on narrow, wide and structureless rows."""

from benchmarks import training


def run() -> None:
    training.run(["SDSS 5", "Fashion 64", "Fashion 784", "Gaussian 12", "Gaussian 64"])
