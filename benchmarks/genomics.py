"""Cell types, populations, batches and references, against Scanpy, Harmony and scIB's measures."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from benchmarks.inputs import TABLES
from benchmarks.measure import table
from dnm_spark import pipeline

OPTIONS = pipeline.Options(overwrite=True, quiet=True)
SCIB_ROWS = 10_000


def run() -> None:
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as scratch:
        for part in clusters, batches, references:
            part(Path(scratch))


def clusters(folder: Path) -> None:
    title = "Adjusted Rand index / vote of 15 neighbours"
    row = table(title, "Table", "Default", "pca", "Leiden at 1 (and .5)")
    for name, path, batch in (
        ("kang_annotated", TABLES / "kang_annotated.h5ad", "batch"),
        ("mouse_bladder", TABLES / "mouse_bladder.h5ad", None),
        ("worm_neurons", TABLES / "worm_neurons.h5ad", None),
        ("pbmc68k, kept aside", _write_pbmc68k(folder / "pbmc68k.h5ad"), None),
    ):
        cells = anndata.read_h5ad(path)
        ours = [_fit(path, folder / name / k, batch=batch, autoencoder=k) for k in ("auto", "pca")]
        theirs = _components(cells)
        theirs = _harmony(theirs, cells.obs[batch]) if batch else theirs
        row(name, *_scores(cells.obs.cell_type, ours, theirs))

    import bed_reader

    bed = bed_reader.open_bed(TABLES / "1kg" / "1kg.bed")
    known = pd.read_csv(TABLES / "1kg" / "populations.csv", index_col=0).population.reindex(bed.iid)
    calls = bed.read()
    p = np.nanmean(calls, axis=0) / 2
    theirs = PCA(10, random_state=0).fit_transform(
        np.nan_to_num((calls - 2 * p) / (p - p * p) ** 0.5)
    )
    ours = [_fit(TABLES / "1kg" / "1kg.bed", folder / "1kg")]
    row("1kg", "", *_scores(known, ours, theirs))


def batches(folder: Path) -> None:
    """Needs the runs that `clusters` made."""
    names = "iLISI", "Batch silhouette", "Connectivity", "cLISI", "Label silhouette", "k-means NMI"
    row = table("scIB's measures", "", *names, "Mixing", "Conservation")
    cells = anndata.read_h5ad(TABLES / "kang_annotated.h5ad")
    events = pd.read_parquet(TABLES / "hipc_tcells.parquet")
    markers = events.drop(columns=["label", "site"])
    cases = {
        "kang": (
            (cells.obs.cell_type, cells.obs.batch, _components(cells)),
            {kind: _latent(folder / "kang_annotated" / kind) for kind in ("auto", "pca")},
        ),
        "hipc": (
            (events.label, events.site, ((markers - markers.mean()) / markers.std()).to_numpy()),
            {
                kind: _fit(
                    events.drop(columns="label"), folder / kind, batch="site", autoencoder=kind
                )[0]
                for kind in ("auto", "none")
            },
        ),
    }
    for name, ((labels, batch, raw), ours) in cases.items():
        for way, vectors in ({"uncorrected": raw, "Harmony": _harmony(raw, batch)} | ours).items():
            found = _scib(vectors, labels.to_numpy(str), batch.to_numpy(str))
            row(f"{name}, {way}", *found, float(np.mean(found[:3])), float(np.mean(found[3:])))


def references(folder: Path) -> None:
    """Needs the runs that `clusters` made."""
    row = table("Labels from Kang's control cells onto the stimulated", "", "Labelled", "Right")
    cells = anndata.read_h5ad(TABLES / "kang_annotated.h5ad")
    known, asked = (cells[cells.obs.batch == side].copy() for side in ("ctrl", "stim"))
    known.write_h5ad(reference := folder / "reference.h5ad")
    asked.write_h5ad(query := folder / "query.h5ad")
    for kind in "auto", "pca":
        _fit(reference, folder / "control", batch="batch", autoencoder=kind)
        for words, run in (
            ("both", folder / "kang_annotated" / kind),
            ("control", folder / "control"),
        ):
            found = _looked_up(run, reference, query)
            right = found.prediction.to_numpy() == asked.obs.cell_type.to_numpy()
            row(f"{kind}, map of {words}", found.covered.mean(), right[found.covered].mean())
    logs = [_logged(part).X for part in (known, asked)]
    peer = LogisticRegression(max_iter=1000).fit(logs[0], known.obs.cell_type)
    row("Logistic regression", 1.0, peer.score(logs[1], asked.obs.cell_type))

    row = table(
        "Uncovered, when two types are missing from map and reference", "", "Those", "Others"
    )
    for name in "mouse_bladder", "worm_neurons":
        cells = anndata.read_h5ad(TABLES / f"{name}.h5ad")
        is_new = cells.obs.cell_type.isin(
            cells.obs.cell_type.value_counts().index[[2, 5]]
        ).to_numpy()
        is_asked = np.arange(len(cells)) % 3 == 0
        cells[~is_asked & ~is_new].copy().write_h5ad(reference)
        cells[is_asked].copy().write_h5ad(query)
        _fit(reference, folder / "lacking")
        uncovered = ~_looked_up(folder / "lacking", reference, query).covered.to_numpy(bool)
        row(name, *(uncovered[own[is_asked]].mean() for own in (is_new, ~is_new)))


def _write_pbmc68k(path: Path) -> Path:
    """Its counts, from their logarithms: a cell's least value above zero stands for one."""
    logs = pd.read_parquet(TABLES / "pbmc68k_reduced.parquet")
    scaled = np.expm1(logs.select_dtypes("number"))
    counts = scaled.div(scaled[scaled > 0].min(axis=1), axis=0).round()
    obs = pd.DataFrame({"cell_type": logs.label.astype("category")}).rename(index=str)
    anndata.AnnData(sparse.csr_matrix(counts.to_numpy("f4")), obs).write_h5ad(path)
    return path


def _fit(source: Any, out: Path, **settings: Any) -> tuple[np.ndarray, np.ndarray]:
    pipeline.fit(source, out, settings, OPTIONS)
    return _latent(out), pd.read_parquet(out / "assignments").cluster.to_numpy()


def _latent(run: Path) -> np.ndarray:
    return np.stack(pd.read_parquet(run / "latent").latent)


def _looked_up(run: Path, reference: Path, query: Path) -> pd.DataFrame:
    out = query.with_name("lookup")
    pipeline.lookup(run, reference, "cell_type", out, query, options=OPTIONS)
    return pd.read_parquet(out / "rows")


def _logged(cells: anndata.AnnData) -> anndata.AnnData:
    import scanpy as sc

    return sc.pp.log1p(sc.pp.normalize_total(cells, target_sum=1e4, copy=True), copy=True)


def _components(cells: anndata.AnnData) -> np.ndarray:
    import scanpy as sc

    sc.pp.highly_variable_genes(logs := _logged(cells), n_top_genes=2000)
    sc.pp.pca(logs)
    return logs.obsm["X_pca"]


def _harmony(vectors: np.ndarray, batch: pd.Series) -> np.ndarray:
    import harmonypy

    about = pd.DataFrame({"batch": batch.to_numpy(str)})
    return np.asarray(harmonypy.run_harmony(vectors, about, "batch", verbose=False).Z_corr)


def _scores(labels: pd.Series, ours: list[tuple], theirs: np.ndarray) -> list[str]:
    import scanpy as sc

    known = labels.notna().to_numpy()
    truth = pd.factorize(labels[known])[0]

    def rand(found: Any) -> str:
        return f"{adjusted_rand_score(truth, np.asarray(found)[known]):.2f}"

    def vote(vectors: np.ndarray) -> str:
        near = NearestNeighbors(n_neighbors=15).fit(vectors[known]).kneighbors()[1]
        return f"{np.mean([np.bincount(x).argmax() for x in truth[near]] == truth):.2f}"

    sc.pp.neighbors(graph := sc.AnnData(theirs), use_rep="X", transformer="sklearn")
    for resolution in 1, 0.5:
        sc.tl.leiden(graph, resolution, key_added=str(resolution), flavor="igraph", n_iterations=2)
    leiden = f"{rand(graph.obs['1'])} ({rand(graph.obs['0.5'])}) / {vote(theirs)}"
    return [*(f"{rand(found)} / {vote(vectors)}" for vectors, found in ours), leiden]


def _scib(vectors: np.ndarray, labels: np.ndarray, batch: np.ndarray) -> list[float]:
    import scib_metrics as scib

    some = np.random.default_rng(0).permutation(len(labels))[:SCIB_ROWS]
    vectors, labels, batch = vectors[some].astype("f4"), labels[some], batch[some]
    distances, near = NearestNeighbors(n_neighbors=90).fit(vectors).kneighbors(vectors)
    graph = scib.nearest_neighbors.NeighborsResults(near, distances)
    found = (
        scib.ilisi_knn(graph, batch),
        scib.silhouette_batch(vectors, labels, batch),
        scib.graph_connectivity(graph.subset_neighbors(15), labels),
        scib.clisi_knn(graph, labels),
        scib.silhouette_label(vectors, labels),
        scib.nmi_ari_cluster_labels_kmeans(vectors, labels)["nmi"],
    )
    return list(map(float, found))
