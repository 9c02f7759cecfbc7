import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

from dnm_spark.autoencoder.network import Layer
from dnm_spark.autoencoder.ranks import Ranks
from dnm_spark.autoencoder.shard import Shard, as_block
from dnm_spark.autoencoder.worker import train_rank
from dnm_spark.errors import DnmError
from dnm_spark.settings import Settings
from dnm_spark.som.rows import Rows


def trained(X, **options):
    block = as_block(Rows(X.astype(np.float32)), 1)
    return train_rank([block], len(X), [True] * X.shape[1], Settings(**options), 1)


def spread_within(latent, classes):
    centred = latent - pd.DataFrame(latent).groupby(classes).transform("mean").to_numpy()
    return centred.var(axis=0).sum() / latent.var(axis=0).sum()


@pytest.mark.parametrize("options", [{}, {"latent_activation": "relu", "hidden": []}])
def test_a_four_unit_code_stays_alive_on_landsat(real_tables, options):
    X = pd.read_parquet(real_tables / "landsat.parquet").filter(like="x").to_numpy()
    network = trained(X, latent=4, **options).network
    assert (network.encode(X.astype("f4")).std(axis=0) > 0.05).tolist() == [True] * 4


def test_the_clustering_term_draws_clusters_together(rng):
    classes = np.repeat(np.arange(4), 400)
    X = (5 * np.eye(8)[classes] + rng.normal(size=(1600, 8))).astype("f4")
    before, after = (
        spread_within(trained(X, cluster_weight=weight).network.encode(X), classes)
        for weight in (0, 1)
    )
    assert after < before / 2


def test_a_short_code_keeps_a_rare_group_apart(rng):
    X = rng.normal(size=(100_000, 20)) * np.repeat([1, 0.4], [12, 8])  # 12 fill the code
    X[:15] = rng.normal(0, 0.4, (15, 20)) + 5 * np.eye(20)[-1]

    def companions(**options):
        codes = trained(X, max_epochs=12, **options).network.encode(X.astype("f4"))
        return (KDTree(codes).query(codes[:15], 6)[1][:, 1:] < 15).mean()

    assert companions(early_stopping=False) < 0.3  # without the step
    assert companions() > 0.8


def test_denoising_takes_noise_away(rng):
    clean = (rng.normal(size=(3000, 2)) @ rng.normal(size=(2, 10))).astype("f4")
    noisy = clean + rng.normal(scale=0.5 * clean.std(), size=clean.shape).astype("f4")
    network = trained(clean, autoencoder="denoising").network
    left = network.decode(network.encode(noisy)) - clean
    assert left.var() < 0.25 * (noisy - clean).var()


def test_without_early_stopping_every_epoch_runs(rng):
    result = trained(np.ones((300, 3)), max_epochs=400, early_stopping=False)
    assert len(result.losses) == 400
    assert result.network.n_latent == 1  # equal rows leave every column constant


class TestConstantColumns:
    @pytest.fixture
    def training(self, rng, tmp_path):
        from dnm_spark.autoencoder.training import Training

        self.X = rng.random((20_000, 3), np.float32)
        self.X[-1, 0] = 50
        shard = Shard([as_block(Rows(self.X), 1)], 4, 20_000, tmp_path, rng)
        return Training(shard, [True] * 3, Settings(hidden=[]), Ranks())

    def with_code(self, training, kernel, bias):
        network = training.network()
        network.encoder[0] = Layer(np.float32(kernel), np.float32(bias), "relu")
        return network

    def test_they_go_but_one_that_a_single_row_lights_stays(self, training):
        network = self.with_code(training, [[1, 0, 0], [0, 0, 1], [0, 0, 0]], [-20, 2, 0])
        shorter = training.without_constants(network)
        latent = network.encode(self.X)
        np.testing.assert_array_equal(shorter.encode(self.X), latent[:, [0, 2]])
        np.testing.assert_allclose(
            shorter.decode(latent[:, [0, 2]]), network.decode(latent), atol=1e-4
        )

    def test_a_collapsed_code_is_an_error(self, training):
        with pytest.raises(DnmError, match="every row the same latent vector"):
            training.without_constants(self.with_code(training, np.zeros((3, 3)), [0, 1, 2]))
