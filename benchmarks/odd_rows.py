"""Real tables with a few known odd rows hidden in them, for the `outliers` benchmark."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import inputs

MOST_ROWS = 12_000
MOST_ODD = 100
ODD_SHARE = 0.01

Pools = tuple[np.ndarray, np.ndarray]  # ordinary rows, and odd ones


class Part(NamedTuple):
    values: np.ndarray
    is_odd: np.ndarray


def draw(name: str) -> tuple[Part, Part]:
    """A task's training rows and its new rows. They share no row; at most 1% of each are odd."""
    random = np.random.default_rng(0)
    ordinary, odd = (
        np.array_split(random.permutation(np.unique(pool, axis=0)), 2) for pool in TASKS[name]()
    )
    parts = []
    for usual, unusual in zip(ordinary, odd, strict=True):
        usual = usual[:MOST_ROWS]
        unusual = unusual[: min(MOST_ODD, round(ODD_SHARE * len(usual)))]
        values = np.concatenate([usual, unusual]).astype(np.float32)
        parts.append(Part(values, np.arange(len(values)) >= len(usual)))
    return parts[0], parts[1]


def _colours(magnitudes: np.ndarray) -> np.ndarray:
    return np.c_[-np.diff(magnitudes, axis=1), magnitudes[:, 2]]


def _sdss(kind: str) -> np.ndarray:
    table = pd.read_csv(inputs.TABLES / "native" / "skyserver_dr14_10k.csv")
    return table.loc[table["class"] == kind, list("ugriz")].to_numpy()


def _bands(name: str) -> np.ndarray:
    bands = pd.read_parquet(inputs.TABLES / f"{name}.parquet").filter(regex="^(._mag|MAG_.)$")
    return bands[((bands > 0) & (bands < 30)).all(axis=1)].to_numpy()


def _skyserver(usual: str, unusual: str) -> Pools:
    return _colours(_sdss(usual)), _colours(_sdss(unusual))


def _stars_among_quasars() -> Pools:
    """By colour alone, since these stars are far brighter."""
    return _colours(_bands("sdss_quasars"))[:, :-1], _colours(_sdss("STAR"))[:, :-1]


def _spoiled_band(name: str) -> Pools:
    """One band of some rows, any band, is too bright or too faint by 0.7 magnitudes."""
    random = np.random.default_rng(1)
    bands = random.permutation(_sdss(name) if name == "STAR" else _bands(name))
    spoiled = bands[: 2 * MOST_ODD]
    which = np.arange(len(spoiled)), random.integers(5, size=len(spoiled))
    spoiled[which] += random.choice([-0.7, 0.7], len(spoiled))
    return _colours(bands[len(spoiled) :]), _colours(spoiled)


def _spoiled_pixel() -> Pools:
    """One of a row's 36 values is taken from a row at the other end of that column's range."""
    values = pd.read_parquet(inputs.TABLES / "landsat.parquet").filter(like="x").to_numpy(float)
    random = np.random.default_rng(1)
    values = random.permutation(values)
    spoiled = values[: 2 * MOST_ODD]
    low, middle, high = np.quantile(values, [0.1, 0.5, 0.9], axis=0)
    which = np.arange(len(spoiled)), random.integers(values.shape[1], size=len(spoiled))
    spoiled[which] = np.where(spoiled > middle, low, high)[which]
    return values[len(spoiled) :], spoiled


def _attacks(name: str, kinds: list[str], split: str = "train") -> Pools:
    table = pd.read_parquet(inputs.TABLES / f"{name}.parquet", filters=[("split", "=", split)])
    values = np.arcsinh(table.select_dtypes("number").drop(columns="difficulty", errors="ignore"))
    return values[table.label == "normal"].to_numpy(), values[table.label.isin(kinds)].to_numpy()


def _thinned(name: str, rare: list, cofactor: float | None = None) -> Pools:
    table = pd.read_parquet(inputs.TABLES / f"{name}.parquet").query("label != 'Unlabeled'")
    is_rare = table.pop("label").isin(rare).to_numpy()
    values = table.select_dtypes("number").filter(regex="^(?!Time|FSC|SSC|site)").to_numpy(float)
    values = np.arcsinh(values / cofactor) if cofactor else values
    return values[~is_rare], values[is_rare]


def _clothes(rare: int) -> Pools:
    is_rare = inputs.fashion_labels() == rare
    return inputs.fashion(50)[~is_rare], inputs.fashion(50)[is_rare]


#: The score's rule and constants were chosen on these.
CHOSEN_ON: dict[str, Callable[[], Pools]] = {
    "Stars among galaxies": partial(_skyserver, "GALAXY", "STAR"),
    "Quasars, a spoiled band": partial(_spoiled_band, "sdss_quasars"),
    "kdd99, u2r and r2l": partial(_attacks, "kdd99", ["u2r", "r2l"]),
    "Landsat, cotton thinned": partial(_thinned, "landsat", ["cotton crop"]),
    "Marrow, pDCs thinned": partial(_thinned, "bendall_marrow", ["Plasmacytoid DC"], 5),
    "Letters, three thinned": partial(_thinned, "letter", list("AMZ")),
    "Landsat, a spoiled pixel": _spoiled_pixel,
    "Quasars among stars": partial(_skyserver, "STAR", "QSO"),
    "DES galaxies, a spoiled band": partial(_spoiled_band, "des_galaxies"),
    "NSL-KDD, any attack": partial(_attacks, "nsl_kdd", ["dos", "probe", "r2l", "u2r"]),
    "Cytometry, NK cells thinned": partial(_thinned, "flowsom_cytometry", ["NK cells"]),
    "Malware among programs": partial(_thinned, "clamp_malware", [1], 1),
    "Fashion-MNIST, bags thinned": partial(_clothes, 8),
}

#: These were first scored once the rule was fixed.
HELD_OUT: dict[str, Callable[[], Pools]] = {
    "Stars among quasars": _stars_among_quasars,
    "Quasars among galaxies": partial(_skyserver, "GALAXY", "QSO"),
    "Stars, a spoiled band": partial(_spoiled_band, "STAR"),
    "kdd99's test rows, probes": partial(_attacks, "kdd99", ["probe"], "test"),
    "Marrow, plasma cells thinned": partial(_thinned, "bendall_marrow", ["Plasma cell"], 5),
    "T cells, one gate thinned": partial(_thinned, "hipc_tcells", ["p10"]),
    "Fashion-MNIST, sandals thinned": partial(_clothes, 5),
}

TASKS = CHOSEN_ON | HELD_OUT
