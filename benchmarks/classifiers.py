"""An MLP alone, against the same MLP behind a small and a large map: test errors over 5 seeds."""

import warnings

import numpy as np
from joblib import Parallel, delayed
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import inputs
from benchmarks.measure import table
from dnm_spark import SOM, MapEnsemble, MapFeatures

MOST_ROWS = 16_000  # for training and for testing, drawn anew for each seed
SMALL, LARGE = (20, 20), (200, 200)


def run() -> None:
    row = table(
        "Test errors, percent",
        *("Data", "MLP", "With position, 200x200", "With shares, 20x20", "With shares, 200x200"),
        *("MapEnsemble, 20x20", "MapEnsemble, 200x200"),
    )
    for name in "letter", "clamp_malware", "nsl_kdd", "kdd99":
        errors = Parallel(-1)(delayed(_errors)(name, seed) for seed in range(5))
        means, spreads = np.mean(errors, axis=0), np.std(errors, axis=0, ddof=1) / 5**0.5
        row(
            name,
            *(f"{mean:.2f} ± {spread:.2f}" for mean, spread in zip(means, spreads, strict=True)),
        )


def _errors(name: str, seed: int) -> list[float]:
    features, labels, is_test = inputs.labelled(name)
    random, y = np.random.default_rng(seed), labels.factorize()[0]
    train, test = (
        random.permutation(np.flatnonzero(part))[:MOST_ROWS] for part in (~is_test, is_test)
    )
    scaler = StandardScaler().fit(features.iloc[train])
    X, unseen = (scaler.transform(features.iloc[part]) for part in (train, test))
    mlp = MLPClassifier(random_state=seed)
    with warnings.catch_warnings(action="ignore"):
        small, large = (
            MapEnsemble(mlp, SOM(shape, n_jobs=1, random_state=seed)).fit(X, y[train])
            for shape in (SMALL, LARGE)
        )
        position = make_pipeline(MapFeatures(large.som, shares=False), mlp).fit(X, y[train])
    found = [large.alone_.predict(unseen), position.predict(unseen)]
    found += [both.with_map_.predict(both.features_.transform(unseen)) for both in (small, large)]
    found += [both.predict(unseen) for both in (small, large)]
    return [100 * np.mean(guess != y[test]) for guess in found]
