"""`figures/` and `report.html`, which is one file that works offline."""

import base64
import html
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from dnm_spark.report.figures import label_clusters, map_figure, plot_umatrix, save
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
    ax = map_figure(lattice)
    ax.figure.colorbar(plot_umatrix(ax, umatrix, lattice), label="distance to neighbours")
    label_clusters(ax, metrics.get("cluster_labels", []), clusters, hits, lattice)
    picture = out / "figures" / "umatrix.png"
    save(ax, picture)

    rows = "".join(
        f"\n<tr><th>{name}</th><td>{html.escape(words)}</td></tr>"
        for name, words in summary(metrics).items()
    )
    page = _PAGE.format(picture=base64.b64encode(picture.read_bytes()).decode(), rows=rows)
    (out / "report.html").write_text(page, encoding="utf-8")
