"""What a comparison trains, and on which rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dnm_spark.errors import DnmError
from dnm_spark.settings import AUTOENCODERS, Settings, listed, with_config
from dnm_spark.som.rows import Rows
from dnm_spark.tables.counts import CountScale

TEST_SHARE = 0.2
PAPER_LENGTHS = 40
PAPER_SETTINGS = {"max_epochs": 200, "batch_size": 128, "early_stopping": False}


class Sample(NamedTuple):
    """The rows that the trials share."""

    rows: Rows
    used: list[bool]  # which of the chosen features they hold
    classes: np.ndarray  # positions in `names`; -1 for a row with no label
    names: list[str]
    is_test: np.ndarray | None  # where the table has its own split
    totals: np.ndarray | None = None  # of rows of counts
    count_scale: CountScale | None = None


@dataclass(frozen=True)
class Design:
    """How a comparison repeats its trials and splits its rows.

    Parameters
    ----------
    seeds : int
        The number of trials of each autoencoder.
    split : str, optional
        A column of "train" and "test". By default the rows are split at random.
    test_rows : int, optional
        By default a fifth of the rows, or all that `split` marks.
    paper : bool
        Follow Zheng and Hamel's protocol: the best of 40 maps of the test rows.
    """

    seeds: int = 5
    split: str | None = None  # a column of "train" and "test"
    test_rows: int | None = None
    paper: bool = False  # Zheng and Hamel's protocol

    def trials(self, values: Mapping[str, Any]) -> list[list[Settings]]:
        """List the trials: for each autoencoder and seed, the settings of each map.

        In `values`, `autoencoder` and `map` may be lists.
        """
        values = {name: value for name, value in with_config(values).items() if value is not None}
        kinds = listed(values.pop("autoencoder", ["none", *AUTOENCODERS]))
        shapes = values.pop("map", "20x25")
        shapes = [shapes] if isinstance(shapes, tuple) else listed(shapes)
        base = Settings().changed((PAPER_SETTINGS if self.paper else {}) | values)
        if not base.label:
            raise DnmError("A comparison needs --label, the column of classes.")
        if base.batch:
            raise DnmError(
                "Trials are trained without a correction for batches; leave --batch out."
            )
        if base.workers > 1:
            raise DnmError("Trials run side by side, as one rank each; leave --workers out.")
        if self.seeds < 1 or not kinds or not shapes:
            raise DnmError("A comparison needs at least one seed, autoencoder and map.")
        return [
            [base.changed({"autoencoder": kind, "seed": seed, "map": shape}) for shape in shapes]
            for kind in dict.fromkeys(kinds)
            for seed in range(base.seed, base.seed + self.seeds)
        ]

    @property
    def algorithms(self) -> tuple[str, ...]:
        """The ways of training a map that are compared."""
        return ("online", "batch") if self.paper else ("batch",)

    def candidates(self, settings: Settings, algorithm: str) -> Iterator[dict[str, Any]]:
        """Yield the arguments of each `SOM` to train. The one that converges best is scored."""
        options = settings.map_options()
        options["random_state"] = options.pop("seed")
        if not self.paper:
            yield options
            return
        # The paper takes the best of 40 training lengths, and does not list them.
        seeds = np.random.default_rng(settings.seed).integers(2**31, size=PAPER_LENGTHS).tolist()
        side = max(options["shape"])
        for length, seed in enumerate(seeds, 1):
            options |= {"algorithm": algorithm, "random_state": seed}
            if algorithm == "online":
                yield options | {"steps": 2500 * length}
            elif length % 2:  # to the paper's last neighbourhood, the 3x3 block
                radii = [*np.geomspace(0.4 * side, 1.5, length + 4), *[1.5] * 3]
                yield options | {"neighbourhood": "bubble", "sigma": radii}
            else:
                widths = [*np.geomspace(side / 4, 0.8, length + 2), *[0.6] * 5]
                yield options | {"neighbourhood": "gaussian", "sigma": widths}

    def divide(self, sample: Sample, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Split the rows into training and test rows; the split depends only on the seed."""
        order = np.random.default_rng(seed).permutation(len(sample.classes))
        if sample.is_test is None:
            test, train = np.split(order, [self.test_rows or round(TEST_SHARE * len(order))])
        else:
            is_test = sample.is_test[order]
            test, train = order[is_test][: self.test_rows], order[~is_test]
        if min((sample.classes[part] >= 0).sum() for part in (train, test)) < 2:
            raise DnmError(
                f"{len(train):,} training and {len(test):,} test rows are left, and each part "
                "needs two with a label."
            )
        return train, test
