"""`dnm contrast`: which clusters and regions of a map differ between two groups of samples."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dnm_spark.analysis.abundance import differential_abundance
from dnm_spark.analysis.watershed import equal_cells
from dnm_spark.errors import DnmError
from dnm_spark.formats.parts import write_file
from dnm_spark.model.run import Run
from dnm_spark.pipeline.job import Options, Reading, started
from dnm_spark.spark.io.inputs import Input
from dnm_spark.spark.io.table import SparkTable, select_like
from dnm_spark.spark.stages.abundance import count_by_sample
from dnm_spark.storage.outputs import CONTRAST
from dnm_spark.tables.columns import ColumnChoice, find, some_of
from dnm_spark.tables.passes import count_batches

FALSE_DISCOVERIES = 0.05
_PARTS = "cluster", "region"
MOST_REGIONS, ROWS_PER_REGION = 400, 20  # the second is of a typical sample


def contrast(
    run: str | Path,
    table: Input,
    out: str | Path,
    sample: str,
    between: str,
    options: Options = Options(),
    reading: Reading = None,
) -> dict[str, Any]:
    """Find the clusters and regions of a run's map that two groups of samples fill differently.

    Parameters
    ----------
    run : str or Path
        A finished run folder.
    table : str, Path or DataFrame
        The rows to place. Those that fail the run's `where` are not counted.
    out : str or Path
        The folder to write.
    sample : str
        The column that names each row's sample.
    between : str
        The column of the samples' groups. It has two values, which are taken in sorted order.
    options : Options
    reading : dict, optional
        Any of the settings `format`, `part`, `transpose`, `compensate` and `annotations`.

    Returns
    -------
    dict
        The `first` and `second` group and their samples, the counted and the `left_out_rows`, and
        how many `clusters` and `regions` there are and how many of each differ.
    """
    found = Run(run)
    model, neurons, filters = found.model, found.neurons, bool(found.model.settings.where)
    with (
        started([table], out, CONTRAST.parts, options, needs_spark=filters) as job,
        job.reporter.stage("contrast"),
    ):
        read = job.table(table, reading, model)
        sample, between = (find(name, read.layout.numeric) for name in (sample, between))
        groups, n_rows = _groups(read, sample, between)
        selection = select_like(job.filtered(read, model.settings), model.preparation, label=sample)

        count = int(np.clip(groups.rows.median() // ROWS_PER_REGION, 1, MOST_REGIONS))
        hits, heights = neurons.hits.to_numpy(), neurons.umatrix.to_numpy()
        neurons = neurons.assign(region=equal_cells(hits, count, heights, found.lattice))
        parts = [neurons[part].to_numpy() for part in _PARTS]
        counts = count_by_sample(
            selection, job.adapted(model, selection), list(groups.index), parts
        )
        kept = counts[0].any(axis=1)
        groups, counts = groups[kept], [own[kept] for own in counts]
        sizes = _sides(groups, sample, between)
        tables = _tables(neurons, groups, counts, list(sizes.index))
        for name, frame in tables.items():
            write_file(pa.table(frame.reset_index()), job.work.new / f"{name}.parquet")

    summary: dict[str, Any] = {"rows": int(counts[0].sum())}
    summary["left_out_rows"] = n_rows - summary["rows"]
    for side, (group, size) in zip(("first", "second"), sizes.items(), strict=True):
        summary |= {side: group, f"{side}_samples": size}
    for name in "clusters", "regions":
        differing = int((tables[name].p_adjusted < FALSE_DISCOVERIES).sum())
        summary |= {name: len(tables[name]), f"differing_{name}": differing}
    return summary


def _tables(
    neurons: pd.DataFrame, groups: pd.DataFrame, counts: list[np.ndarray], sides: list[str]
) -> dict[str, pd.DataFrame]:
    """The output's tables, from each sample's `counts` in each of the `_PARTS`."""
    tables, in_second = {}, (groups.group == sides[1]).to_numpy()
    for part, own in zip(_PARTS, counts, strict=True):
        held = pd.Index(np.flatnonzero(own.any(axis=0)), np.int32, name=part)
        tests = differential_abundance(own[:, held], in_second).set_axis(held)
        tables[f"{part}s"] = tests.assign(first=sides[0], second=sides[1])
    shared = neurons.groupby(["region", "cluster"]).hits.sum()
    tables["regions"]["cluster"] = shared.unstack().idxmax(axis=1)
    places = neurons.set_index("neuron")[["map_row", "map_col", *_PARTS]]
    tables["map"] = places.join(tables["regions"][["log2_change", "p_adjusted"]], "region")
    by_sample = pd.DataFrame(counts[0], groups.set_index("group", append=True).index)
    tables["samples"] = by_sample.rename_axis(columns="cluster").stack().to_frame("rows")
    return tables


def _groups(table: SparkTable, sample: str, between: str) -> tuple[pd.DataFrame, int]:
    """The `group` and `rows` of each sample that has a group, and the table's number of rows."""
    if sample == between:
        raise DnmError(f"'{sample}' cannot be both: --between needs several samples in each group.")
    selection = table.select(ColumnChoice((), categories={between: ()}, batch=sample))
    found = count_batches(selection)
    pairs = pd.DataFrame(
        [(*pair, n) for pair, n in found.items()], columns=["sample", "group", "rows"]
    )
    known = pairs[(pairs["sample"] != "") & pairs.group.notna()].set_index("sample").sort_index()
    if not known.index.is_unique:
        name = known.index[known.index.duplicated()][0]
        raise DnmError(
            f"Sample '{name}' has rows in {some_of(sorted(known.group[name]))} of '{between}'. "
            "Each sample must be in one group; for paired samples, name each half as a sample."
        )
    _sides(known, sample, between)
    return known, found.total()


def _sides(groups: pd.DataFrame, sample: str, between: str) -> pd.Series:
    """Count the two groups' samples. Refuses other numbers of groups, and one of one sample."""
    sizes = groups.group.value_counts().sort_index()
    if len(sizes) != 2:
        raise DnmError(
            f"A contrast needs two groups, and '{between}' has {some_of(sizes.index) or 'none'}."
        )
    if sizes.min() < 2:
        raise DnmError(
            f"Group '{sizes.idxmin()}' has one '{sample}'. A contrast needs two samples or more on "
            "each side, or it cannot tell a difference between groups from one between samples."
        )
    return sizes
