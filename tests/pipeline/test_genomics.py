"""Counts, batches, filters, sample sheets, references, genotypes and contrasts, end to end."""

import shutil

import anndata
import flowio
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

from dnm_spark import Run, pipeline
from dnm_spark.cli import dnm
from dnm_spark.errors import DnmError, DnmWarning
from dnm_spark.spark.io.inputs import find_source
from dnm_spark.spark.io.table import select_like
from dnm_spark.tables.names import FILTERED
from tests.cells import dosages, experiment, write_genotypes

QUIET = pipeline.Options(overwrite=True, quiet=True)
LINEAR = {"autoencoder": "pca", "latent": 5, "label": "kind"}


def placed(run):
    return pd.read_parquet(run / "assignments")


def written(cells, path):
    cells.copy().write_h5ad(path)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory, spark):
    folder = tmp_path_factory.mktemp("genomics")
    written(experiment(), folder / "cells.h5ad")
    lines = [f"s{n},{'treated' if n >= 3 else 'control'},{n % 2}" for n in range(6)]
    (folder / "sheet.csv").write_text("\n".join(["Sample,condition,lab", *lines]))
    return folder


@pytest.fixture(scope="module")
def deep(folder):
    """The default network, with batches from a sample sheet, on two ranks."""
    settings = {"label": "kind", "batch": "lab", "annotations": folder / "sheet.csv", "workers": 2}
    pipeline.fit(folder / "cells.h5ad", folder / "deep", settings | {"most_variable": 100}, QUIET)
    return folder / "deep"


@pytest.fixture(scope="module")
def linear(folder):
    pipeline.fit(folder / "cells.h5ad", folder / "linear", LINEAR | {"batch": "site"}, QUIET)
    return folder / "linear"


def test_without_the_batch_the_sites_are_clusters_too(folder, tmp_path):
    assert pipeline.fit(folder / "cells.h5ad", tmp_path, LINEAR, QUIET)["n_clusters"] == 6


@pytest.mark.parametrize("name", ["deep", "linear"])
def test_with_the_batch_the_clusters_are_the_kinds(request, folder, tmp_path, name):
    rows = placed(run := request.getfixturevalue(name))
    assert adjusted_rand_score(rows.kind, rows.cluster) > 0.97
    pipeline.assign(
        run, folder / "cells.h5ad", tmp_path, QUIET, {"annotations": folder / "sheet.csv"}
    )
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path), rows)


def test_a_network_of_counts_decodes_to_the_mean_logarithms(deep):
    run, cells = Run(deep), experiment()
    logs = np.log1p(1e4 * cells.to_df().div(cells.to_df().sum(axis=1), axis=0))[run.features]
    decoded = pd.DataFrame(run.prototypes(placed(deep).neuron.to_numpy()))
    own, true = (x.groupby(cells.obs.kind.to_numpy()).mean().to_numpy() for x in (decoded, logs))
    assert np.abs(own - true).mean() < 0.25 * true.std()


@pytest.mark.parametrize("kind", ["sparse", "contractive", "denoising"])
def test_every_dense_kind_trains_on_counts(folder, tmp_path, kind):
    settings = {"autoencoder": kind, "loss": "counts", "max_epochs": 30}
    assert (
        pipeline.fit(folder / "cells.h5ad", tmp_path, settings, QUIET)["unexplained_variance"] < 0.6
    )


@pytest.mark.parametrize("name", ["deep", "linear"])
def test_another_laboratory_s_file(request, folder, tmp_path, name, rng):
    """It has Ensembl ids in another order, four genes in five, and its own efficiency for each."""
    other = experiment(300, seed=5)[:, rng.permutation(150)[:120]].copy()
    other.X.data = rng.binomial(other.X.data.astype(int), rng.uniform(0.3, 1, 120)[other.X.indices])
    other.var, truth = pd.DataFrame(index=other.var.gene_ids.to_numpy(str)), other.obs.pop("kind")
    other.obs = pd.DataFrame(index=other.obs_names)
    path, run = written(other, tmp_path / "other.h5ad"), request.getfixturevalue(name)
    with pytest.warns(
        DnmWarning, match=r"has \d+ of the model's \d+ genes, \d+ of them under another"
    ):
        pipeline.lookup(run, folder / "cells.h5ad", "kind", tmp_path / "out", path, options=QUIET)
    found = pd.read_parquet(tmp_path / "out" / "rows")
    assert found.covered.mean() > 0.85
    assert (found.prediction == truth.to_numpy())[found.covered].mean() > 0.98
    with pytest.raises(DnmError, match=r"only \d+ of the model's \d+ genes"):
        pipeline.assign(run, written(other[:, :40], path), tmp_path / "few", QUIET)


def test_rows_in_memory_of_a_new_batch_are_adapted(linear):
    cells, run = experiment(300, seed=6), Run(linear)
    found = run.assign(cells.to_df().assign(site=cells.obs.site + "2"))
    assert adjusted_rand_score(cells.obs.kind, found.cluster) > 0.97
    assert run.model.correction.names == ["a", "b"]


def test_a_kind_that_the_map_never_saw_is_uncovered(spark, tmp_path):
    cells, asked = experiment(), experiment(300, seed=7)
    known = written(cells[cells.obs.kind != 0], tmp_path / "known.h5ad")
    pipeline.fit(known, tmp_path / "run", LINEAR, QUIET)
    path = written(asked, tmp_path / "asked.h5ad")
    pipeline.lookup(tmp_path / "run", known, "kind", tmp_path / "out", path, options=QUIET)
    covered = pd.read_parquet(tmp_path / "out" / "rows").covered.groupby(asked.obs.kind.to_numpy())
    assert covered.mean()[0] < 0.05 < 0.9 < covered.mean()[1:].min()


def test_the_map_stage_and_a_further_fit_keep_the_correction(linear, tmp_path):
    shutil.copytree(linear, run := tmp_path / "run")
    pipeline.run_stage("map", None, run, {"map": "9x9"}, QUIET)
    np.testing.assert_array_equal(
        Run(run).model.correction.offsets, Run(linear).model.correction.offsets
    )
    more = experiment(300, seed=8)
    more.obs["site"] = more.obs.site.replace("b", "c")
    pipeline.fit(written(more, tmp_path / "more.h5ad"), tmp_path / "on", {}, QUIET, start_from=run)
    assert Run(tmp_path / "on").model.correction.names == ["a", "b", "c"]


def test_filtered_rows_stay_with_their_reason_and_do_not_train(folder, tmp_path):
    cells, where = experiment(), "total_counts >= 200 AND mito_share < 0.01 AND sample != 's0'"
    counts = cells.to_df()
    totals, mito = counts.sum(axis=1), counts.iloc[:, :2].sum(axis=1) / counts.sum(axis=1)
    kept = ((totals >= 200) & (mito < 0.01) & (cells.obs["sample"] != "s0")).to_numpy()
    settings = LINEAR | {"batch": "site"}
    metrics = pipeline.fit(
        folder / "cells.h5ad", tmp_path / "run", settings | {"where": where}, QUIET
    )
    pipeline.fit(written(cells[kept], tmp_path / "kept.h5ad"), tmp_path / "plain", settings, QUIET)
    rows = placed(tmp_path / "run")
    assert (metrics["rows"], metrics["filtered_rows"]) == (kept.sum(), (~kept).sum())
    assert rows.row_id.tolist() == list(range(600))
    np.testing.assert_array_equal(rows.neuron.notna(), kept)
    np.testing.assert_array_equal(rows.cluster[kept], placed(tmp_path / "plain").cluster)
    assert set(rows.unplaced_reason[totals.to_numpy() < 200]) == {"it fails total_counts >= 200"}
    assert rows.unplaced_reason.nunique() == 3
    pipeline.export(tmp_path / "run", tmp_path / "out.h5ad", folder / "cells.h5ad")
    np.testing.assert_array_equal(
        anndata.read_h5ad(tmp_path / "out.h5ad").obs.dnm_cluster.notna(), kept
    )


def test_a_batch_of_rows_that_are_all_filtered(linear, folder, spark, tmp_path):
    model, source = Run(linear).model, find_source(spark, folder / "cells.h5ad", {}, tmp_path)
    selection = select_like(source.table(tmp_path), model.preparation)
    rows = selection.values.collect().to_batches()[0][:3]
    encoded = model.encode(rows.append_column(FILTERED, pa.array(["no"] * 3)), selection.extractor)
    assert np.isnan(encoded.rows.values).sum() == 3 * model.n_latent


def test_where_on_a_text_file_knows_its_codes(spark, blobs, tmp_path):
    blobs.assign(depth=np.tile([-999, 20.5, 21.5, 25], 300)).to_csv(tmp_path / "a.csv", index=False)
    settings = {
        "autoencoder": "none",
        "features": "mag*",
        "where": "DEPTH < 24",
        "weight": "flux`z",
    }
    pipeline.fit(tmp_path / "a.csv", tmp_path / "run", settings, QUIET)
    assert placed(tmp_path / "run").neuron.notna().tolist() == [False, True, True, False] * 300


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"where": "total_counts > 1e9"}, "None of the 600 rows"),
        ({"where": "smple = 's0'"}, "did you mean 'sample'"),
        ({"batch": "kind"}, "both the batch and the label"),
        ({"batch": "obs_names"}, "too few rows each"),
        ({"annotations": "nowhere.csv"}, "nowhere.csv do not exist"),
        ({"loss": "counts"}, "needs a dense network"),
        ({"config": "single-cel"}, "The presets are .*single_cell"),
    ],
)
def test_mistakes_are_named_before_training(folder, tmp_path, settings, words):
    with pytest.raises(DnmError, match=words):
        pipeline.fit(folder / "cells.h5ad", tmp_path, LINEAR | settings, QUIET)


def test_a_batch_that_is_the_label_under_another_name_is_said(folder, tmp_path):
    settings = {"batch": "sample", "label": "site"}
    with pytest.warns(DnmWarning, match="the batch is the same thing as the label"):
        pipeline.run_stage("prepare", folder / "cells.h5ad", tmp_path, settings, QUIET)


def test_rows_without_annotations_are_counted_and_named(folder, tmp_path):
    (sheet := tmp_path / "sheet.csv").write_text("sample,age\ns0,1\ns1,2\ns2,3\ns3,4\ns4,5\n")
    with pytest.warns(DnmWarning, match="100 of 600 rows have no row .* is 's5'"):
        pipeline.convert(
            folder / "cells.h5ad", tmp_path / "out", {"annotations": sheet}, options=QUIET
        )
    assert pd.read_parquet(tmp_path / "out").age[:6].fillna(0).tolist() == [1, 2, 3, 4, 5, 0]
    sheet.write_text("sample,age\nx,1\n")
    with pytest.raises(DnmError, match="All 600 rows have no row"):
        pipeline.fit(folder / "cells.h5ad", tmp_path / "run", {"annotations": sheet}, QUIET)


def test_contrast_finds_the_kind_that_treatment_raises(linear, folder, tmp_path, capsys):
    command = ["contrast", linear, folder / "cells.h5ad", "--annotations", folder / "sheet.csv"]
    command += ["--sample", "sample", "--between", "condition", "--out", tmp_path]
    dnm(list(map(str, command)), standalone_mode=False)
    assert (
        "Compared 3 samples of treated with 3 of control, in 600 rows." in capsys.readouterr().out
    )
    rows, tests = (
        placed(linear),
        pd.read_parquet(tmp_path / "clusters.parquet").set_index("cluster"),
    )
    raised = rows.cluster[rows.kind == 0].mode()[0]
    assert tests.index[tests.log2_change > 0].tolist() == [raised]
    assert tests.p_adjusted[raised] < 0.05
    counts = pd.read_parquet(tmp_path / "samples.parquet").pivot(
        index="sample", columns="cluster", values="rows"
    )
    np.testing.assert_array_equal(
        counts, pd.crosstab(experiment().obs["sample"].to_numpy(), rows.cluster)
    )
    regions = pd.read_parquet(tmp_path / "regions.parquet")
    assert regions.cluster[regions.score.idxmax()] == raised
    assert len(pd.read_parquet(tmp_path / "map.parquet")) == Run(linear).lattice.size


@pytest.mark.parametrize(
    ("sample", "between", "words"),
    [
        ("lab", "site", "Group 'a' has one 'lab'"),
        ("site", "condition", "Sample 'a' has rows in 'control', 'treated'"),
        ("obs_names", "kind", "needs two groups, and 'kind' has '0', '1', '2'"),
    ],
)
def test_a_contrast_that_cannot_be_made(linear, folder, tmp_path, sample, between, words):
    reading = {"annotations": folder / "sheet.csv"}
    with pytest.raises(DnmError, match=words):
        pipeline.contrast(linear, folder / "cells.h5ad", tmp_path, sample, between, QUIET, reading)


@pytest.mark.parametrize(("ending", "n_variants"), [("bed", 5300), ("vcf", 300)])
def test_genotypes_are_scaled_by_frequency_and_give_populations(
    spark, tmp_path, ending, n_variants
):
    calls, population = dosages(90, n_variants)
    path = write_genotypes(tmp_path / f"a.{ending}", calls)
    pipeline.fit(path, tmp_path / "run", {"min_maf": 0.2}, QUIET)
    run, p = Run(tmp_path / "run"), np.nanmean(calls, axis=0, dtype=float) / 2
    p = p[np.minimum(p, 1 - p).round(9) >= 0.2]
    assert run.model.settings.autoencoder == "pca"
    np.testing.assert_allclose(run.model.preparation.spread, np.sqrt(2 * p * (1 - p)), 1e-5)
    assert adjusted_rand_score(population, placed(run.folder).cluster) == 1
    assert len(run.markers) == 3 * min(len(p), 2000)
    fewer = write_genotypes(tmp_path / "b.pgen", calls[:, n_variants // 3 :], n_variants // 3)
    with pytest.warns(DnmWarning, match="variants"):
        pipeline.assign(run.folder, fewer, tmp_path / "new", QUIET)
    assert pd.read_parquet(tmp_path / "new").cluster.equals(placed(run.folder).cluster)


def test_an_embedding_keeps_its_own_scale(spark, tmp_path, rng):
    cells = experiment(100, 20)
    cells.obsm["X_pca"] = rng.normal(size=(100, 3)) * [9, 3, 1]
    settings = {"part": "obsm/X_pca", "autoencoder": "none"}
    pipeline.fit(written(cells, tmp_path / "a.h5ad"), tmp_path / "run", settings, QUIET)
    assert len(set(Run(tmp_path / "run").model.preparation.spread)) == 1


def test_ten_x_input_is_exported_as_anndata(spark, real_tables, tmp_path):
    source = real_tables / "native" / "10x_v3"
    pipeline.fit(source, tmp_path / "run", {"autoencoder": "pca", "id": "barcode"}, QUIET)
    pipeline.export(tmp_path / "run", tmp_path / "a.h5ad", source)
    cells, rows = anndata.read_h5ad(tmp_path / "a.h5ad"), placed(tmp_path / "run")
    assert cells.shape == (1107, 507)
    assert cells.var.gene_ids.str.startswith("ENSG").all()
    assert list(cells.obs_names) == rows.barcode.tolist()
    np.testing.assert_array_equal(cells.obs.dnm_neuron.astype(float), rows.neuron.astype(float))


def test_clusters_go_back_into_each_fcs_file(spark, tmp_path, rng):
    (tubes := tmp_path / "tubes").mkdir()
    events = rng.normal(size=(2, 200, 3)).astype("f4") + 9 * rng.integers(
        2, size=(2, 200, 1), dtype="i1"
    )
    for name, own in zip("ab", events, strict=True):
        with (tubes / f"{name}.fcs").open("wb") as file:
            flowio.create_fcs(
                file, own.ravel(), ["FL1", "FL2", "FL3"], ["CD3", "CD4", ""], {"cyt": name}
            )
    (sheet := tmp_path / "sheet.csv").write_text("tube,day\na.fcs,Monday\nb.fcs,Tuesday\n")
    settings = {"autoencoder": "none", "annotations": sheet, "batch": "day"}
    pipeline.fit(tubes, tmp_path / "run", settings, QUIET)
    assert pipeline.export(tmp_path / "run", tmp_path / "out.fcs", tubes) == 400
    copy = flowio.FlowData(tmp_path / "out_b.fcs")
    assert (copy.text["cyt"], copy.pns_labels[:2]) == ("b", ["CD3", "CD4"])
    np.testing.assert_array_equal(copy.as_array()[:, :3], events[1])
    found = copy.as_array()[:, copy.pnn_labels.index("dnm_cluster")]
    np.testing.assert_array_equal(found, placed(tmp_path / "run").cluster[200:])


def test_compare_includes_principal_components(folder, tmp_path):
    settings = {
        "label": "kind",
        "autoencoder": "pca,basic",
        "max_epochs": 20,
        "where": "n_genes > 70",
    }
    trials = pipeline.compare(folder / "cells.h5ad", tmp_path, settings, pipeline.Design(1), QUIET)
    assert trials.set_index("autoencoder").accuracy.gt(0.95).to_dict() == {
        "pca": True,
        "basic": True,
    }
