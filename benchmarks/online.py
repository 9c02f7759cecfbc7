"""The online trainer against popsom7's, on float64 rows of the paper's sizes."""

from popsom7.maputils import vsom

from benchmarks import inputs
from benchmarks.measure import table, timed
from dnm_spark import SOM

STEPS = 50_000


def run() -> None:
    row = table(f"{STEPS:,} online steps on 20x25", "Features", "SOM", "popsom7", "Our lead")
    som = SOM((20, 25), algorithm="online", steps=STEPS)
    som.fit(inputs.gaussian(500, 3).astype(float))  # compiles
    for n_features in (4, 12, 36, 64):
        X = inputs.fashion(64)[:500, :n_features].astype(float)
        ours, theirs = (
            timed(lambda X=X: som.fit(X))[0],
            timed(lambda X=X: vsom(X, 25, 20, 0.6, STEPS))[0],
        )
        row(n_features, ours, theirs, theirs / ours)
