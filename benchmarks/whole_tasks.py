"""From a file to clusters, as whole processes, against the tools that these users would pick."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from benchmarks import inputs
from benchmarks.measure import figure, peak_memory, table

#: Each reads `sys.argv[1]` as its tutorial does, and leaves its clusters in `found`.
_EVENTS = "import pandas as pd; X = np.arcsinh(pd.read_parquet(sys.argv[1]).to_numpy() / 5)\n"
_CELLS = """import scanpy as sc
cells = sc.read_h5ad(sys.argv[1])
sc.pp.normalize_total(cells, target_sum=1e4); sc.pp.log1p(cells)
sc.pp.highly_variable_genes(cells, n_top_genes=2000); sc.pp.pca(cells)
{}
sc.pp.neighbors(cells)
sc.tl.leiden(cells, flavor="igraph", n_iterations=2); found = cells.obs.leiden.to_numpy(int)"""
PEERS = {
    "FlowSOM": _EVENTS
    + """import anndata, flowsom
found = flowsom.FlowSOM(anndata.AnnData(X), n_clusters=20, seed=0).metacluster_labels""",
    "PARC": _EVENTS + "import parc; (graph := parc.PARC(X)).run_PARC(); found = graph.labels",
    "Scanpy": _CELLS.format(""),
    "Scanpy with Harmony": _CELLS.format(
        """import harmonypy
cells.obsm["X_pca"] = harmonypy.run_harmony(cells.obsm["X_pca"], cells.obs, "batch").Z_corr"""
    ),
}
PATIENCE = 900  # seconds, after which a peer is stopped


def run() -> None:
    cytometry()
    single_cells()
    cells_in_batches()


def cytometry(peers: tuple[str, ...] = ("FlowSOM", "PARC")) -> None:
    with tempfile.TemporaryDirectory() as folder:
        truth = write_events(path := Path(folder, "events.parquet"))
        _race(
            "1,000,000 cytometry events",
            path,
            truth,
            ["--asinh", "5"],
            peers,
            ["--autoencoder", "none"],
        )


def single_cells() -> None:
    with tempfile.TemporaryDirectory() as folder:
        truth = write_cells(path := Path(folder, "cells.h5ad"))
        _race("100,000 cells by 20,670 genes", path, truth, [], ("Scanpy",))


def cells_in_batches() -> None:
    with tempfile.TemporaryDirectory() as folder:
        truth = write_cells(path := Path(folder, "cells.h5ad"), 200_000, n_batches=8)
        peers = ("Scanpy with Harmony",)
        _race("200,000 cells in 8 batches", path, truth, ["--batch", "batch"], peers)


def write_events(path: Path, n_rows: int = 1_000_000) -> np.ndarray:
    """Bendall's marrow cells, drawn again and again with noise. Returns their gates."""
    random, cells = (
        np.random.default_rng(0),
        pd.read_parquet(inputs.TABLES / "bendall_marrow.parquet"),
    )
    cells = cells.take(random.integers(len(cells), size=n_rows)).reset_index(drop=True)
    truth = cells.pop("label").to_numpy()
    noise = 0.2 * random.standard_normal(cells.shape)
    (5 * np.sinh(np.arcsinh(cells / 5) + noise)).astype(np.float32).to_parquet(path)
    return truth


def write_cells(
    path: Path, n_rows: int = 100_000, n_batches: int = 0, depth: float = 0.5, seed: int = 0
) -> np.ndarray:
    """Bladder cells, each with a share `depth` of the counts of two of one type. Returns the types.

    Each batch captures each gene with its own efficiency.
    """
    import anndata

    random, real = (
        np.random.default_rng(seed),
        anndata.read_h5ad(inputs.TABLES / "mouse_bladder.h5ad"),
    )
    types = real.obs.cell_type.to_numpy(str)
    first = random.integers(len(types), size=n_rows)
    second = first.copy()
    for name in np.unique(types):
        own = types[first] == name
        second[own] = random.choice(np.flatnonzero(types == name), own.sum())
    counts = sparse.csr_matrix(real.X[first] + real.X[second])
    chances, obs = depth, None
    if n_batches:
        batch = random.integers(n_batches, size=n_rows)
        own = np.minimum(depth * random.lognormal(0, 0.4, (n_batches, real.n_vars)), 1)
        chances = own[batch.astype("u1").repeat(np.diff(counts.indptr)), counts.indices]
        obs = {"batch": pd.Categorical(batch)}
    counts.data = random.binomial(counts.data.astype(np.int64), chances).astype(np.float32)
    counts.eliminate_zeros()
    anndata.AnnData(counts, obs, real.var).write_h5ad(path)
    return types[first]


def _race(
    title: str,
    path: Path,
    truth: np.ndarray,
    flags: list[str],
    peers: tuple[str, ...],
    *others: list[str],
) -> None:
    row = table(title, "", "Seconds", "Peak GB", "Adjusted Rand")
    out, saved = path.with_name("run"), path.with_name("found.npy")
    for more in [], *others:
        seconds, peak = timed_python(
            "-m", "dnm_spark", "fit", path, *flags, *more, "--out", out, "--overwrite"
        )
        found = pd.read_parquet(out / "assignments").cluster
        row(" ".join(["dnm fit", *more]), seconds, peak, adjusted_rand_score(truth, found))
    for name in peers:
        script = f"import sys, numpy as np\n{PEERS[name]}\nnp.save(sys.argv[2], found)"
        try:
            row(
                name,
                *timed_python("-c", script, path, saved),
                adjusted_rand_score(truth, np.load(saved)),
            )
        except subprocess.TimeoutExpired:
            row(name, f"over {figure(PATIENCE)}", "", "")


def timed_python(*arguments: object, patience: float | None = PATIENCE) -> tuple[float, float]:
    """The seconds and the peak memory of a Python process."""
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    with peak_memory(own=False) as peak:
        subprocess.run(command, check=True, capture_output=True, timeout=patience)
    return time.perf_counter() - start, peak()
