"""Figures and the report of a million neurons. Writes `dnm-paper/million`; needs Chromium."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

from benchmarks import inputs
from benchmarks.measure import table, timed
from dnm_spark import Run, pipeline
from dnm_spark.report import drawing, figures

OUT = Path("dnm-paper/million")


def run() -> None:
    n_rows, random = 2_000_000, np.random.default_rng(0)
    rows = pd.DataFrame(inputs.jittered(n_rows)).add_prefix("pc")
    rows["label"] = (rows.pc0 > 0) + 2 * (rows.pc1 > 0) + 4 * random.integers(2, size=n_rows)
    rows["objid"] = random.integers(2**62, size=n_rows)  # as hard to compress as ids can be
    settings = {"id": "objid", "label": "label", "map": "1000x1000", "topology": "hex"}
    with tempfile.TemporaryDirectory() as folder:
        rows.to_parquet(path := Path(folder, "rows.parquet"))
        pipeline.fit(path, OUT, settings | {"max_epochs": 5}, pipeline.Options(overwrite=True))

        row = table("A million hexagonal neurons, from opening the run", "Picture", "Seconds")
        for name in "umatrix", "hits", "plane", "classes", "clusters", "prototypes", "learning":

            def draw(name: str = name) -> None:
                run, more = Run(OUT), ["pc0"] * (name == "plane")
                getattr(figures, f"plot_{name}")(ax := drawing.map_figure(run.lattice), run, *more)
                drawing.save(ax, Path(folder, "picture.png"))

            row(name, timed(draw, 0)[0])

    report = (OUT / "report.html").resolve()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        seconds = timed(
            lambda: (page.goto(report.as_uri()), page.wait_for_selector("[data-ready]")), 0
        )[0]
    row(f"report.html, {report.stat().st_size / 1e6:.1f} MB, opening in Chromium", seconds)
