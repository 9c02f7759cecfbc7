"""The default clusters as the map gets finer, and against FlowSOM's metaclusters."""

import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks import inputs
from benchmarks.measure import table
from dnm_spark import SOM

MARKERS = ["CD8", "TCRyd", "TCRb", "NK1/1", "CD4", "CD19", "CD3"]
SEEDS = range(5)


def run() -> None:
    row, rows = (
        table("dim064", "Map", "Clusters", "ARI"),
        pd.read_parquet(inputs.TABLES / "dim064.parquet"),
    )
    X = rows.drop(columns="label").to_numpy(np.float32)
    for shape in (25, 20), (100, 100), (500, 500):
        found = _ours(X, shape, None, 0)
        row("{}x{}".format(*shape), len(set(found)), adjusted_rand_score(rows.label, found))

    rows = pd.read_parquet(inputs.TABLES / "flowsom_cytometry.parquet")
    gated = (rows.label != "Unlabeled").to_numpy()
    row = table(
        "Cytometry, ARI on the gated events", "Trained on", "Clusters", "SOM 100x100", "FlowSOM"
    )
    for name, used in ("gated events", gated), ("all events", np.ones_like(gated)):
        X = rows.loc[used, MARKERS].to_numpy(np.float32)
        truth, scored = rows.label[gated], gated[used]
        for count in None, 6, 7, 10:
            ours = [_ours(X, (100, 100), count, seed) for seed in SEEDS]
            theirs = [_flowsom(X, count, seed) for seed in SEEDS if count]
            scores = [
                [adjusted_rand_score(truth, c[scored]) for c in each] for each in (ours, theirs)
            ]
            row(
                name, count or "default", *(float(np.mean(each)) if each else "" for each in scores)
            )


def _ours(X: np.ndarray, shape: tuple[int, int], count: int | None, seed: int) -> np.ndarray:
    som = SOM(shape, random_state=seed).fit(X)
    return som.clusters(X, count).ravel()[som.labels_]


def _flowsom(X: np.ndarray, count: int, seed: int) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        import anndata
        import flowsom
        import loguru

        loguru.logger.remove()
        return flowsom.FlowSOM(anndata.AnnData(X), n_clusters=count, seed=seed).metacluster_labels
