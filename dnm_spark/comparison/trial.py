"""One trial of a comparison: an autoencoder and its maps, trained in memory for one seed.

Labels are used only to score the finished maps.
"""

import time
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from dnm_spark.analysis.convergence import convergence, sampled_topographic_accuracy
from dnm_spark.analysis.embedding import Embedding, Histograms, edges_of
from dnm_spark.analysis.moments import Moments
from dnm_spark.analysis.purity import class_counts, commonest, neighbour_agreement, purity
from dnm_spark.analysis.starbursts import centroids
from dnm_spark.autoencoder.components import Scatter, principal_components
from dnm_spark.autoencoder.network import Trained
from dnm_spark.autoencoder.shard import Extras, as_block
from dnm_spark.autoencoder.worker import train_rank
from dnm_spark.comparison.design import Design, Sample
from dnm_spark.estimator import SOM
from dnm_spark.settings import Settings
from dnm_spark.som.checks import for_training
from dnm_spark.som.lattice import Lattice
from dnm_spark.som.rows import Rows


class Outcome(NamedTuple):
    """One scored map of a trial, with what its picture needs."""

    measures: dict[str, Any]
    lattice: Lattice
    umatrix: np.ndarray
    classes: np.ndarray  # each neuron's commonest, or -1


class _Fitted(NamedTuple):
    som: SOM
    seconds: float
    convergence: float  # as popsom estimates it
    convergence_all_rows: float


def run_trial(
    sample: Sample, design: Design, maps: Sequence[Settings], threads: int
) -> Iterator[Outcome]:
    """Train one autoencoder, then train and score each of `maps`, which differ only in shape."""
    first, rows, start = maps[0], sample.rows, time.perf_counter()
    train, test = design.divide(sample, first.seed)
    if first.autoencoder != "none":
        network = _trained(sample, train, first, threads).network
        rows = rows._replace(values=network.encode(rows.values))
    network_seconds = time.perf_counter() - start
    mapped, other = (test, train) if design.paper else (train, test)
    for settings, algorithm in product(maps, design.algorithms):
        random, on_map = np.random.default_rng(settings.seed), rows.take(mapped)
        options = design.candidates(settings, algorithm)
        fits = (_fit(SOM(**chosen, n_jobs=threads), on_map, random) for chosen in options)
        best = max(fits, key=lambda fitted: fitted.convergence)
        som, size = best.som, best.som.lattice_.size
        bmus = som.predict(rows.values, rows.errors)
        counts = class_counts(bmus[mapped], sample.classes[mapped], size)
        classes, heights = commonest(counts), som.umatrix()
        ends = np.append(centroids(heights, som.lattice_), -1)
        by_cluster = class_counts(ends[bmus[test]], sample.classes[test], size)
        scored = test[(sample.classes[test] >= 0) & (bmus[test] >= 0)]
        micro, macro = purity(counts)
        measures = {
            "autoencoder": settings.autoencoder,
            "map": str(som.lattice_),
            "algorithm": algorithm,
            "seed": settings.seed,
            "accuracy": _accuracy(som, classes, bmus[other], sample.classes[other]),
            "homogeneity": purity(by_cluster)[0],
            "n_clusters": np.count_nonzero(by_cluster.sum(axis=1)),
            "adjusted_rand": adjusted_rand_score(sample.classes[scored], ends[bmus[scored]]),
            "map_seconds": best.seconds,
            "autoencoder_seconds": network_seconds,
            "convergence_index_sampled": best.convergence,
            "convergence_index": best.convergence_all_rows,
            "latent": rows.values.shape[1],
            "micro_purity": micro,
            "macro_purity": macro,
            "compression": counts.sum() / np.count_nonzero(classes >= 0),
            "neighbour_agreement": neighbour_agreement(classes, som.lattice_),
        }
        yield Outcome(measures, som.lattice_, heights, classes)


def _trained(sample: Sample, train: np.ndarray, settings: Settings, threads: int) -> Trained:
    rows = sample.rows.take(train)
    if settings.autoencoder == "pca":
        mean = Moments.of(rows.values, rows.weights).mean.astype(np.float32)
        return principal_components(
            lambda directions: Scatter.of([sample.rows.take(train)], mean, directions),
            mean,
            len(train),
            settings.n_latent(len(mean)),
            settings.seed,
        )
    extras = Extras(sample.count_scale if settings.may_use_likelihood else None)
    totals = [sample.totals[train]] if extras.counts and sample.totals is not None else []
    block = as_block(rows, sample.rows.weights_or_ones().mean(), totals)
    return train_rank([block], len(block), sample.used, settings, threads, extras=extras)


def _fit(som: SOM, rows: Rows, random: np.random.Generator) -> _Fitted:
    start = time.perf_counter()
    som.fit(rows.values, sample_weight=rows.weights, errors=rows.errors)
    seconds = time.perf_counter() - start
    apart = som.best_units(rows.values, rows.errors).apart(som.lattice_)[som.labels_ >= 0]
    tally = Histograms.of(for_training(rows, som.metric), edges_of(som.codebook_))
    embedding = Embedding(som.codebook_, tally).accuracy
    estimate = convergence(embedding, sampled_topographic_accuracy(apart, random))
    return _Fitted(som, seconds, estimate, convergence(embedding, 1 - apart.mean()))


def _accuracy(som: SOM, classes: np.ndarray, bmus: np.ndarray, truth: np.ndarray) -> float:
    """Score the map as a classifier of rows that it has not seen.

    A row takes the class of its neuron, or of the nearest neuron that has one.
    """
    scored = (bmus >= 0) & (truth >= 0)
    neurons, hit = som.codebook_.reshape(len(classes), -1), np.flatnonzero(classes >= 0)
    classes, empty = classes.copy(), np.setdiff1d(bmus[scored], hit)
    if len(empty):
        nearest = NearestNeighbors(n_neighbors=1, metric=som.metric).fit(neurons[hit])
        classes[empty] = classes[hit[nearest.kneighbors(neurons[empty])[1][:, 0]]]
    return float(np.mean(classes[bmus[scored]] == truth[scored]))
