"""`figures/` and `report.html`, which is one file that works offline."""

import base64
import html
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from matplotlib.figure import Figure

from dnm_spark.report.figures import label_clusters, plot_umatrix
from dnm_spark.report.summary import summary
from dnm_spark.som.lattice import Lattice

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>dnm-spark map</title>
<style>
body {{ font: 16px system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }}
img {{ max-width: 100% }} th {{ text-align: left; padding-right: 1.5rem; vertical-align: top }}
</style>
<h1>U-matrix</h1>
<p>Light valleys are groups of similar rows. Dark ridges are the gaps between them.</p>
<img alt="The map's U-matrix" src="data:image/png;base64,{picture}">
<table>{rows}</table>
</html>
"""


def write_report(lattice: Lattice, metrics: Mapping[str, Any], neurons: Path, out: Path) -> None:
    table = pq.read_table(neurons, columns=["umatrix", "cluster", "hits"])
    umatrix, clusters, hits = (column.to_numpy() for column in table.columns)
    height = min(max(8 * lattice.rows / lattice.cols, 1.5), 10) + 1
    figure = Figure((9.5, height), dpi=130, layout="compressed")
    ax = figure.subplots()
    figure.colorbar(plot_umatrix(ax, umatrix, lattice), label="distance to neighbours")
    label_clusters(ax, metrics.get("cluster_labels", []), clusters, hits, lattice)
    picture = out / "figures" / "umatrix.png"
    picture.parent.mkdir()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(picture, bbox_inches="tight")

    rows = "".join(
        f"\n<tr><th>{name}</th><td>{html.escape(words)}</td></tr>"
        for name, words in summary(metrics).items()
    )
    page = _PAGE.format(picture=base64.b64encode(picture.read_bytes()).decode(), rows=rows)
    (out / "report.html").write_text(page, encoding="utf-8")
