import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from dnm_spark import pipeline
from dnm_spark.analysis.purity import class_counts, commonest, neighbour_agreement, purity
from dnm_spark.cli import dnm
from dnm_spark.comparison.design import Design
from dnm_spark.errors import DnmError
from dnm_spark.som.lattice import Lattice

PLAIN = {"label": "class", "exclude": "object id", "autoencoder": "none"}


@pytest.fixture
def source(spark, blobs, tmp_path):
    table = blobs.assign(part=np.tile(["Train", "test ", "train"], 400))
    table.loc[::50, "class"] = None
    table.iloc[7, 1:5] = np.nan
    table.to_parquet(tmp_path / "in.parquet")
    return tmp_path / "in.parquet"


def test_the_command_prints_the_papers_table_and_draws_each_map(source, tmp_path):
    flags = "--label class --features mag* --autoencoder none,sparse --map 6x8,20x25 --seeds 2"
    arguments = ["compare", str(source), "--out", str(tmp_path / "out"), *flags.split()]
    result = CliRunner().invoke(dnm, [*arguments, "--max-epochs", "30"], catch_exceptions=False)
    head = "autoencoder map algorithm homog. nclust time conv. dim"
    assert result.stdout.split()[:8] == head.split()
    assert "micro purity" in result.stdout
    trials = pd.read_csv(tmp_path / "out" / "trials.csv")
    assert len(trials) == 8
    assert trials.accuracy.min() > 0.95
    assert len(list((tmp_path / "out" / "figures").glob("*.png"))) == 4


def test_labels_do_not_reach_the_maps(source, tmp_path, rng):
    table = pd.read_parquet(source)
    known = table["class"].notna()
    table.loc[known, "class"] = rng.permutation(table["class"][known])
    table.to_parquet(tmp_path / "shuffled.parquet")
    design = Design(seeds=1, split="part", test_rows=100, paper=True)
    true, shuffled = (
        pipeline.compare(path, tmp_path / path.stem, PLAIN | {"map": "6x8"}, design)
        for path in (source, tmp_path / "shuffled.parquet")
    )
    assert true.algorithm.tolist() == ["online", "batch"]
    blind = ["convergence_index", "convergence_index_sampled", "n_clusters"]
    pd.testing.assert_frame_equal(true[blind], shuffled[blind])
    assert true.accuracy.min() > 0.9 > 0.45 > shuffled.accuracy.max()


@pytest.mark.parametrize(
    ("settings", "design", "message"),
    [
        ({"label": None}, Design(), "needs --label"),
        ({"autoencoder": "none,basci"}, Design(), "Bad value 'basci'"),
        ({}, Design(split="class"), "must hold train or test"),
        ({}, Design(test_rows=5000), "0 training and 1,200 test rows"),
    ],
)
def test_mistakes(source, tmp_path, settings, design, message):
    with pytest.raises(DnmError, match=message):
        pipeline.compare(source, tmp_path / "out", PLAIN | settings, design)
    assert not (tmp_path / "out").exists()


@given(st.integers(0, 999))
def test_purity_equals_a_cross_table(seed):
    groups, classes = np.random.default_rng(seed).integers(-1, 6, size=(2, 30))
    known = (groups >= 0) & (classes >= 0)
    table, counts = pd.crosstab(groups[known], classes[known]), class_counts(groups, classes, 8)
    most, sizes = table.max(axis=1), table.sum(axis=1)
    assert purity(counts) == pytest.approx((most.sum() / sizes.sum(), (most / sizes).mean()))
    assert commonest(counts).tolist() == table.idxmax(axis=1).reindex(range(8)).fillna(-1).tolist()


def test_homogeneity_equals_r(popsom):
    classes = pd.factorize(popsom["labels"])[0]
    counts = class_counts(popsom["r_centroid"][popsom["bmu"]], classes, 500)
    assert purity(counts)[0] == pytest.approx(popsom["r_homog"])
    assert (commonest(counts) >= 0).sum() == popsom["r_nclust"]


def test_neighbour_agreement_by_hand():
    assert neighbour_agreement(np.array([0, 0, 1, 1, -1, 2]), Lattice(1, 6)) == pytest.approx(2 / 3)
