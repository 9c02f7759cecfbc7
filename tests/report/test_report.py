"""The figures, and the page in a real browser."""

import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from playwright.sync_api import expect, sync_playwright

from dnm_spark import Run, pipeline
from dnm_spark.report import drawing, figures
from dnm_spark.som.lattice import Lattice

MARKUP = '</script><img src=x onerror="document.title=1">$_$'


@pytest.fixture(scope="module", params=["rect", "hex"])
def run(request, spark, blobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    table = blobs.replace("star", MARKUP).rename(columns={"mag.g": f"{MARKUP} g"})
    table.to_parquet(folder / "in.parquet")
    settings = {"id": "object id", "label": "class", "map": "7x11", "topology": request.param}
    pipeline.fit(folder / "in.parquet", folder / "run", settings | {"autoencoder": "none"})
    return Run(folder / "run")


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        errors = []
        page.on("pageerror", errors.append)
        page.on("requestfailed", errors.append)
        yield page
    assert not errors


def point_at(page, run, row, col):
    """The plot's frame starts 5 pixels in, and the map fills its height."""
    box, hexagonal = page.locator("#map").bounding_box(), run.lattice.topology == "hex"
    tall = (box["height"] - 10) / run.lattice.rows
    x = (col + 0.5 + hexagonal * (row % 2) / 2) * tall / run.lattice.row_spacing
    page.mouse.move(box["x"] + 5 + x, box["y"] + 5 + (row + 0.5) * tall, steps=3)


def test_the_page_can_be_explored_and_keeps_text_as_text(page, run):
    page.goto((run.folder / "report.html").as_uri())
    page.wait_for_selector("body[data-ready]")
    neuron = run.neurons.query("label == @MARKUP and 0 < map_row < 6").nlargest(1, "hits").iloc[0]
    point_at(page, run, neuron.map_row, neuron.map_col)
    expect(page.locator("#place")).to_contain_text(f"Neuron {neuron.neuron}:")
    lines = dict(line.split("\t") for line in page.locator("#neuron").inner_text().splitlines())
    placed = pd.read_parquet(run.folder / "assignments").query("neuron == @neuron.neuron")
    assert lines["Rows"] == str(len(placed))
    assert lines["Classes"].startswith(f"{MARKUP} ({len(placed)})")
    assert lines["Example ids"] == f"{placed['object id'].min()}, {placed['object id'].max()}"
    value = run.planes(["mag/r"])[0, neuron.neuron]
    assert float(lines["mag/r"]) == pytest.approx(value, rel=1e-3)

    picture = page.locator("#map").screenshot()
    page.select_option("#layer", label="Class")
    expect(page.locator("#legend")).to_contain_text(MARKUP)
    assert page.locator("#map").screenshot() != picture

    point_at(page, run, 0, 0)
    for _ in range(12):
        page.mouse.wheel(0, -600)
    page.wait_for_timeout(300)
    point_at(page, run, 6, 10)
    page.wait_for_timeout(300)
    assert int(page.locator("#place").inner_text().split()[-1]) < 8  # zoomed in on the corner
    assert (page.title(), page.locator("img").count()) == ("Map of 1,200 rows", 0)


def test_the_page_shows_in_a_notebook(page, run):
    page.set_content(run._repr_html_())
    expect(page.frame_locator("iframe").locator("#place")).to_contain_text("Neuron", timeout=20_000)


def test_planes_are_in_the_tables_units_and_not_transposed(run, blobs):
    ax = Figure().subplots()
    image = figures.plot_plane(ax, run, "flux`z")
    placed = pd.read_parquet(run.folder / "assignments").sort_values("object id")
    x, y = drawing.points(placed.neuron.to_numpy(), run.lattice).T
    (left, right, bottom, top), pixels = image.get_extent(), image.get_array()
    across, down = (x - left) / (right - left), (y - top) / (bottom - top)
    shown = pixels[(down * len(pixels)).astype(int), (across * pixels.shape[1]).astype(int)]
    means = blobs["flux`z"].groupby(placed.neuron.to_numpy()).transform("mean")
    np.testing.assert_allclose(shown, means, rtol=1e-6)
    assert np.abs(shown - blobs["flux`z"].to_numpy()).mean() < 0.7


def test_each_cluster_is_set_apart_by_its_own_feature(run):
    best = run.profiles.z.groupby("cluster").idxmax().str[1]
    expected = {MARKUP: f"{MARKUP} g", "<b>galaxy</b>": "mag/r", "$qso_$": "mag i"}
    assert best.to_dict() == run.clusters.label.map(expected).to_dict()


def test_hexagons_are_hexagons():
    values = np.arange(25.0)
    pixels = drawing.plot_values(Figure().subplots(), values, Lattice(5, 5, "hex")).get_array()
    down, across = np.nonzero(pixels.filled(-1) == 12)
    assert len(down) / np.ptp(down) / np.ptp(across) == pytest.approx(0.75, abs=0.02)
