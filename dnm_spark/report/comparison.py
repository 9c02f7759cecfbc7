"""A comparison's tables and starburst pictures."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from dnm_spark.analysis.starbursts import centroids
from dnm_spark.comparison.trial import Outcome
from dnm_spark.report import drawing
from dnm_spark.storage import paths

_KEYS = ["autoencoder", "map", "algorithm"]

#: The paper's columns come first. Each has its heading and its number format.
_COLUMNS = {
    "homogeneity": ("homog.", ".3f"),
    "n_clusters": ("nclust", ".1f"),
    "map_seconds": ("time", ".2f"),
    "convergence_index_sampled": ("conv.", ".3f"),
    "latent": ("dim", ".0f"),
    "convergence_index": ("conv. all", ".3f"),
    "adjusted_rand": ("ARI", ".3f"),
    "accuracy": ("held-out", ".3f"),
}
_RESOLUTION = {
    "accuracy": ("held-out", ".3f"),
    "micro_purity": ("micro purity", ".3f"),
    "macro_purity": ("macro purity", ".3f"),
    "compression": ("rows a hit", ".1f"),
    "neighbour_agreement": ("neighbours agree", ".3f"),
}


def tables(trials: pd.DataFrame) -> str:
    """Format the trials' means over the seeds as text. Several map sizes get a second table."""
    means = trials.groupby(_KEYS, sort=False).mean()
    return "\n\n".join(
        pd.DataFrame(
            {head: means[name].map(f"{{:{spec}}}".format) for name, (head, spec) in columns.items()}
        )
        .reset_index()
        .to_string(index=False)
        for columns in [_COLUMNS] + [_RESOLUTION] * (trials["map"].nunique() > 1)
    )


def write_comparison(outcomes: Sequence[Outcome], names: list[str], out: Path) -> pd.DataFrame:
    """Write `trials.csv` and each first seed's picture, and return the trials."""
    trials = pd.DataFrame([outcome.measures for outcome in outcomes])
    paths.write(out / "trials.csv", trials.to_csv(index=False))
    for number, first in trials.drop_duplicates(_KEYS).iterrows():
        _, lattice, umatrix, classes = outcomes[number]
        ax = drawing.map_figure(lattice)
        image = drawing.plot_values(ax, umatrix, lattice, cmap="magma_r")
        ax.figure.colorbar(image, label="distance to neighbours", location="bottom", shrink=0.5)
        drawing.plot_starbursts(ax, centroids(umatrix, lattice), lattice)
        drawing.plot_dots(ax, classes, lattice)
        drawing.add_legend(ax, names)
        ax.set_title(
            f"{first.autoencoder}: homogeneity {first.homogeneity:.2f}, {first.n_clusters} clusters"
        )
        drawing.save(ax, out / "figures" / f"{'-'.join(first[_KEYS])}.png")
    return trials
