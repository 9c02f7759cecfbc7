"""The default clusters against FlowSOM, PARC and Scanpy's Leiden, and on planted rare groups."""

import io
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score

from benchmarks import inputs
from benchmarks.measure import table
from dnm_spark import Run, pipeline

MARKERS = ["CD8", "TCRyd", "TCRb", "NK1/1", "CD4", "CD19", "CD3"]
CELLS = {"label": "cell_type", "most_variable": 2000}

#: Each table's file, and the settings that its user would give.
TABLES: dict[str, dict[str, Any]] = {
    "bendall_marrow.parquet": {"asinh": 5},
    "flowsom_cytometry.parquet": {"features": MARKERS},
    "mouse_bladder.h5ad": CELLS,
    "pbmc68k_reduced.parquet": {},
    "digits.parquet": {},
    "landsat.parquet": {},
    "letter.parquet": {},
    "worm_neurons.h5ad": CELLS,
    "kang_annotated.h5ad": CELLS,
    "dim064.parquet": {},
    "hipc_tcells.parquet": {"exclude": ["site"]},
}
RARE = 30, 100, 300, 1000, 3000


def run() -> None:
    pipeline.session()
    row = table(
        "Adjusted Rand index (mean F1 per class)",
        *("Table", "Default", "No autoencoder", "FlowSOM", "PARC", "Leiden", "Scanpy's markers"),
    )
    for name, settings in TABLES.items():
        with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as folder:
            row(Path(name).stem, *_compare(inputs.TABLES / name, settings, Path(folder)))

    planted()
    marrow()


def planted() -> None:
    title = "Planted groups in a million rows: F1"
    row = table(title, "Large groups", "Autoencoder", "Clusters", "Lowest large", *map(str, RARE))
    for name, (X, truth) in _planted().items():
        for kind in "basic", "none":
            found = _clusters(X, autoencoder=kind)
            large, rare = np.split(_f1(truth, found), [-len(RARE)])
            row(name, kind, f"{found.max() + 1} of {truth.max() + 1}", large.min(), *rare)


def marrow() -> None:
    """Bendall's cells grown to a million, and with one population at a time thinned to 100."""
    cells, labels = _for_peers(inputs.TABLES / "bendall_marrow.parquet", {"asinh": 5})
    random, (truth, names) = np.random.default_rng(0), pd.factorize(labels)
    drawn = random.integers(len(truth), size=1_000_000)
    X = cells.X[drawn] + 0.2 * random.standard_normal((len(drawn), cells.n_vars), np.float32)
    row = table("Marrow, no autoencoder", "", "Ours", "FlowSOM")
    found = _clusters(X, autoencoder="none"), _flowsom(X, len(names))
    row("A million cells", *(_scores(truth[drawn], clusters) for clusters in found))
    for name in "Plasmacytoid DC", "Plasma cell", "NK", "Pre-B II", "CD11bhi Monocyte":
        own = labels == name
        chosen = ~own | (own.cumsum() <= 100)
        X, number = cells.X[chosen], names.tolist().index(name)
        found = _clusters(X, autoencoder="none"), _flowsom(X, len(names))
        row(f"F1 of 100 {name}", *(_f1(truth[chosen], clusters)[number] for clusters in found))


def _clusters(X: np.ndarray, **settings: Any) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        pipeline.fit(pd.DataFrame(X).add_prefix("x"), out := Path(folder, "run"), settings)
        return pd.read_parquet(out / "assignments").cluster.to_numpy()


def _scores(truth: np.ndarray, found: np.ndarray) -> str:
    return f"{adjusted_rand_score(truth, found):.2f} ({_f1(truth, found).mean():.2f})"


def _compare(path: Path, settings: dict[str, Any], folder: Path) -> list[str]:
    cells, labels = _for_peers(path, settings)
    X = cells.obsm.get("X_pca", cells.X)
    known = labels != "Unlabeled"
    truth = pd.factorize(labels[known])[0]

    def ours(name: str, **more: Any) -> np.ndarray:
        pipeline.fit(path, folder / name, {"label": "label", **settings, **more})
        return pd.read_parquet(folder / name / "assignments").cluster.to_numpy()

    found = [ours("deep"), ours("plain", autoencoder="none")]
    found += [peer(X, truth.max() + 1) for peer in (_flowsom, _parc, _leiden)]
    scores = [_scores(truth, clusters[known]) for clusters in found]
    return [*scores, _shared_markers(Run(folder / "deep"), cells, found[0]) if cells.raw else ""]


def _f1(truth: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Each class's F1, when each gets a cluster of its own so that the total is highest."""
    shared = pd.crosstab(truth, found).to_numpy()
    scores, best = 2 * shared / np.add.outer(shared.sum(1), shared.sum(0)), np.zeros(len(shared))
    classes, clusters = linear_sum_assignment(-scores)
    best[classes] = scores[classes, clusters]
    return best


def _for_peers(path: Path, settings: dict[str, Any]) -> tuple[Any, np.ndarray]:
    """The table as Scanpy's and FlowSOM's tutorials prepare it, and its labels."""
    import scanpy as sc

    if path.suffix == ".h5ad":
        cells = sc.read_h5ad(path)
        labels = cells.obs.cell_type.to_numpy(str)
        sc.pp.normalize_total(cells, target_sum=1e4)
        sc.pp.log1p(cells)
        cells.raw = cells
        sc.pp.highly_variable_genes(cells, n_top_genes=2000, subset=True)
    else:
        rows = pd.read_parquet(path).drop(columns=settings.get("exclude", []))
        labels = rows.pop("label").to_numpy(str)
        X = rows[settings.get("features", rows.columns)].select_dtypes("number").to_numpy("f4")
        cells = sc.AnnData(np.arcsinh(X / settings["asinh"]) if "asinh" in settings else X)
    if cells.n_vars > 100:
        sc.pp.pca(cells)
    return cells, labels


def _flowsom(X: np.ndarray, n_classes: int) -> np.ndarray:
    """Its model alone, since the tables that `FlowSOM` derives from that fail under pandas 3."""
    from flowsom.models import FlowSOMEstimator

    return FlowSOMEstimator(xdim=10, ydim=10, rlen=10, n_clusters=n_classes, seed=0).fit_predict(X)


def _parc(X: np.ndarray, _: int) -> np.ndarray:
    import parc

    with redirect_stdout(io.StringIO()):
        (found := parc.PARC(X)).run_PARC()
    return np.array(found.labels)


def _leiden(X: np.ndarray, _: int) -> np.ndarray:
    import scanpy as sc

    sc.pp.neighbors(cells := sc.AnnData(X), use_rep="X", transformer="sklearn")
    sc.tl.leiden(cells, flavor="igraph", n_iterations=2)
    return cells.obs.leiden.to_numpy(int)


def _shared_markers(run: Run, cells: Any, clusters: np.ndarray) -> str:
    """How many of each cluster's top ten genes are also in Scanpy's, on the same clusters."""
    import scanpy as sc

    cells = cells.raw.to_adata()[:, run.features].copy()
    cells.obs["cluster"] = pd.Categorical(clusters.astype(str))
    sc.tl.rank_genes_groups(cells, "cluster", n_genes=10)
    theirs = cells.uns["rank_genes_groups"]["names"]
    shared = [{*run.markers.loc[int(c)].index[:10]} & {*theirs[c]} for c in theirs.dtype.names]
    return f"{np.mean([len(genes) for genes in shared]):.1f} of 10"


def _planted(n_rows: int = 1_000_000) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Six large groups of three kinds. Each rare group lies 9 units from the centre of one."""
    random = np.random.default_rng(2027)
    noises: dict[str, tuple[int, Callable[..., np.ndarray]]] = {
        "Gaussian, 8 features": (8, random.standard_normal),
        "Heavy tails, 16 features": (16, lambda size: random.standard_t(8, size)),
        "Uniform, 30 features": (30, lambda size: random.uniform(-2, 2, size)),
    }
    made = {}
    for name, (n_features, noise) in noises.items():
        directions = random.normal(size=(6 + len(RARE), n_features))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        centres = np.vstack([18 * directions[:6], 18 * directions[:5] + 9 * directions[6:]])
        large = random.choice(6, n_rows - sum(RARE), p=[0.4, 0.25, 0.15, 0.1, 0.06, 0.04])
        truth = np.append(large, np.repeat(6 + np.arange(len(RARE)), RARE))
        widths = random.uniform(0.6, 1.1, centres.shape)
        X = centres[truth] + widths[truth] * noise((n_rows, n_features))
        made[name] = X.astype(np.float32), truth
    return made
