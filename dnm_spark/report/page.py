"""`figures/` and `report.html`, which is one file that works offline."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex

from dnm_spark.model.run import Run
from dnm_spark.report.drawing import CATEGORIES
from dnm_spark.report.figures import telling_features, write_figures
from dnm_spark.report.layers import example_ids, layers
from dnm_spark.report.summary import summary
from dnm_spark.storage import paths

_MOST_CLUSTERS, _MOST_COLUMNS = 100, 200
_NOTABLE = 0.5  # standard deviations


def write_report(run: Run, out: Path) -> None:
    features = telling_features(run) if run.has_profiles else []
    planes = run.planes(features) if features else np.empty((0, run.lattice.size))
    with ThreadPoolExecutor(1) as pool:  # packing a large map's numbers leaves Python free to draw
        packed = pool.submit(lambda: (layers(run, features, planes), example_ids(run)))
        write_figures(run, features, planes, out / "figures")
    shown, ids = packed.result()

    steps = np.linspace(0, 1, 256)
    palettes = {
        "magma": colormaps["magma_r"](steps),
        "viridis": colormaps["viridis"](steps),
        "counts": colormaps["YlGnBu"](0.25 + 0.75 * steps),
        "categories": CATEGORIES(np.arange(CATEGORIES.N)),
    }
    data: dict[str, Any] = {
        "rows": run.lattice.rows,
        "cols": run.lattice.cols,
        "hex": run.lattice.topology == "hex",
        "palettes": {name: list(map(to_hex, colours)) for name, colours in palettes.items()},
        "layers": shown,
        "ids": ids,
        "clusters": _clusters(run),
    }
    # Only Bokeh's JavaScript is used; importing its Python would add a second to every run.
    spec = importlib.util.find_spec("bokeh")
    folders = [Path(__file__).parent, Path(str(spec and spec.origin)).parent / "server/static/js"]
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(folders), autoescape=True)
    assert templates.loader
    scripts = ["bokeh.min.js", "bokeh-api.min.js", "explorer.js"]
    page = templates.get_template("page.html").render(
        data=data,
        scripts=[templates.loader.get_source(templates, name)[0] for name in scripts],
        metrics=run.metrics,
        has_profiles=run.has_profiles,
        summary=summary(run.metrics),
        columns=_columns(run),
    )
    paths.write(out / "report.html", page)


def _clusters(run: Run) -> list[dict[str, Any]]:
    found = []
    for number, cluster in run.clusters[:_MOST_CLUSTERS].iterrows():
        marks = _marks(run.profiles.loc[number]) if run.has_profiles else None
        plain = cluster.astype(object).where(cluster.notna(), None).to_dict()
        found.append({"number": number, **plain, "marks": marks})
    return found


def _marks(profile: pd.DataFrame) -> list[dict[str, Any]]:
    """The few features in which a cluster is farthest from the average."""
    top = profile.loc[profile.z.abs().nlargest(4).index]
    return [
        {"feature": feature, "higher": bool(z > 0), "mean": f"{mean:.4g}"}
        for feature, mean, z in top.itertuples()
        if abs(z) >= _NOTABLE
    ]


def _columns(run: Run) -> list[tuple[str, str]]:
    """What was done with each column."""
    prepared, choice = run.model.preparation, run.model.preparation.choice
    parts = {
        "the id": choice.id,
        "the label; not trained on": choice.label,
        "row weights": choice.weight,
    }
    rows = [(name, part) for part, name in parts.items() if name]
    rows += [(name, f"left out: {why}") for name, why in prepared.left_out.items()]
    coded = dict(zip(prepared.cleaning.read, prepared.coded, strict=True))
    for name in choice.features[: prepared.derivation.n_bands]:
        rows.append((name, f"band of the colours; {coded[name]:,} codes taken as missing"))
    for i, name in enumerate(prepared.features):
        words = [f"feature, centre {prepared.centre[i]:.4g}, unit {prepared.spread[i]:.4g}"]
        counts = {
            "empty": prepared.missing[i] - coded.get(name, 0),
            "codes taken as missing": coded.get(name, 0),
            "extremes drawn in": prepared.tamed[i],
        }
        words += [f"{count:,} {what}" for what, count in counts.items() if count]
        rows.append((name, "; ".join(words) if prepared.used[i] else "left out: empty"))
    rows += [(name, "measurement errors") for name in choice.errors]
    rows += [(name, "not used") for name in run.metrics["unused_columns"]]
    more = len(rows) - _MOST_COLUMNS
    return rows[:_MOST_COLUMNS] + [(f"{more:,} more", "see model/model.json")] * (more > 0)
