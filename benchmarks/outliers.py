"""`outlier_score` against the distance to 20 nearest rows and Isolation Forest, and its cost."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from benchmarks import inputs, odd_rows
from benchmarks.measure import table, timed
from dnm_spark import Run, pipeline
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.search import Search

METHODS = "Plain map", "Deep map", "20th neighbour", "Mean of 20", "Isolation Forest"


def run() -> None:
    for title, tasks in ("held out", odd_rows.HELD_OUT), ("chosen on", odd_rows.CHOSEN_ON):
        title = f"Tasks {title}: area under the curve / odd rows in the top 100"
        row, found = table(title, "Task", "Rows", "Odd", *METHODS), []
        for name in tasks:
            parts = odd_rows.draw(name)
            scores = list(_scores(*parts))
            found.append([[_measures(p.is_odd, x[i]) for x in scores] for i, p in enumerate(parts)])
            for kind, part, measures in zip(("", ", new rows"), parts, found[-1], strict=True):
                cells = (f"{area:.3f} / {top}" for area, top in measures)
                row(name + kind, len(part.is_odd), int(part.is_odd.sum()), *cells)
        for kind, means in zip(("", ", new rows"), np.mean(found, axis=0), strict=True):
            row("Mean" + kind, "", "", *(f"{area:.3f} / {top:.1f}" for area, top in means))
    cost()


def _measures(is_odd: np.ndarray, scores: np.ndarray) -> tuple[float, int]:
    return roc_auc_score(is_odd, scores), int(is_odd[np.argsort(-scores)[:100]].sum())


def _scores(old: odd_rows.Part, new: odd_rows.Part) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each method's scores of the training rows and of the new ones, with default settings."""
    frames = [pd.DataFrame(part.values).add_prefix("x") for part in (old, new)]
    pipeline.session()
    with tempfile.TemporaryDirectory() as folder:
        frames[0].to_parquet(path := Path(folder, "rows.parquet"))
        for kind in "none", "basic":
            out = Path(folder, kind)
            pipeline.fit(path, out, {"autoencoder": kind}, pipeline.Options(quiet=True))
            own = pd.read_parquet(out / "assignments").sort_values("row_id").outlier_score
            yield own.to_numpy(), (opened := Run(out)).assign(frames[1]).outlier_score.to_numpy()
    # The peers get the rows cleaned and scaled as the maps did.
    prepare = opened.model.preparation
    X, others = (prepare(x[opened.inputs].to_numpy(float), None).values for x in frames)
    search = NearestNeighbors(n_neighbors=20).fit(X)
    distances = search.kneighbors()[0], search.kneighbors(others)[0]
    yield distances[0][:, -1], distances[1][:, -1]
    yield distances[0].mean(axis=1), distances[1].mean(axis=1)
    forest = IsolationForest(random_state=0).fit(X)
    yield -forest.score_samples(X), -forest.score_samples(others)


def cost() -> None:
    """What clusters, profiles and outlier scores add to a map of a million neurons."""
    row = table("1000x1000 neurons: seconds", "Rows", "Map", "Results", "Of those, one search")
    with tempfile.TemporaryDirectory() as folder:
        rows = inputs.write_jittered(Path(folder, "rows"), n_rows := 5_000_000, as_array=False)
        settings, out = {"autoencoder": "none", "map": "1000x1000"}, Path(folder, "run")
        seconds = pipeline.fit(rows, out, settings, pipeline.Options(quiet=True))["seconds"]
        latent = np.stack(pd.read_parquet(out / "latent").latent)
        search = Search(Run(out).model.codebook, threads=all_cores())
    searching, _ = timed(lambda: search.nearest(latent, count=2))
    row(n_rows, seconds["map"], seconds["results"], searching)
