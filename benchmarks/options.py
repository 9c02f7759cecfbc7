"""What each option and method of `SOM` costs, as a multiple of the plain `fit`."""

from collections.abc import Callable, Iterator

import numpy as np

from benchmarks import inputs
from benchmarks.measure import ratios, timed
from dnm_spark import SOM, MapFeatures

SIZES = (5000, (40, 40)), (1_000_000, (400, 400))
OPTIONS = {
    "hex": {"topology": "hex"},
    "torus": {"toroidal": True},
    "hex torus": {"topology": "hex", "toroidal": True},
    "cosine": {"metric": "cosine"},
    "manhattan": {"metric": "manhattan"},
    "bubble": {"neighbourhood": "bubble"},
    "sampled start": {"init": "sample"},
    "random start": {"init": "random"},
}


def run() -> None:
    for _, work in cases(500, (8, 8)):  # compiles
        work()
    columns = {
        f"{n_rows:,} rows, {shape[0]}x{shape[1]}": {
            name: timed(work)[0] for name, work in cases(n_rows, shape)
        }
        for n_rows, shape in SIZES
    }
    ratios("SOM on 16 features", columns)


def cases(n_rows: int, shape: tuple[int, int]) -> Iterator[tuple[str, Callable]]:
    rows, random, som = inputs.ribbons(n_rows), np.random.default_rng(0), SOM(shape)
    yield "plain", lambda: som.fit(rows)
    for name in "predict", "best_units", "quantization_error", "topographic_error", "clusters":
        yield name, lambda name=name: getattr(som, name)(rows)
    yield "umatrix", som.umatrix
    for name, options in OPTIONS.items():
        yield name, lambda options=options: SOM(shape, **options).fit(rows)
    gaps = np.where(random.random(rows.shape) < 0.1, np.nan, rows)
    errors = random.lognormal(-2, 0.5, rows.shape).astype("f4")
    weights, repeats = random.random(n_rows), rows[random.zipf(1.5, n_rows) % n_rows]
    double, many = rows.astype(float), inputs.ribbons(10 * n_rows)
    yield "a tenth missing", lambda: SOM(shape).fit(gaps)
    yield "cosine, a tenth missing", lambda: SOM(shape, metric="cosine").fit(gaps)
    yield "errors", lambda: SOM(shape).fit(rows, errors=errors)
    yield "weights", lambda: SOM(shape).fit(rows, sample_weight=weights)
    yield "float64", lambda: SOM(shape).fit(double)
    yield "heavily repeated rows", lambda: SOM(shape).fit(repeats)
    yield "5 rows", lambda: SOM(shape).fit(rows[:5])
    yield "ten times the rows", lambda: SOM(shape).fit(many)
    yield "MapFeatures", lambda: MapFeatures(SOM(shape)).fit_transform(rows, rows[:, 0] > 0)
