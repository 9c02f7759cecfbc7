"""Results as one file of a researcher's own kind, joined by id to the table that they are about."""

import importlib.util
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dnm_spark import paths
from dnm_spark.errors import DnmError
from dnm_spark.formats import output
from dnm_spark.formats.files import Files
from dnm_spark.formats.parquet import ParquetFiles
from dnm_spark.formats.parts import common_schema, conformed, portable, without_null_types
from dnm_spark.formats.registry import CSV, PARQUET
from dnm_spark.model import Model
from dnm_spark.settings import Settings
from dnm_spark.tables.arrays import as_matrix, width_of
from dnm_spark.tables.columns import Finder
from dnm_spark.tables.joining import UNORDERED, beside, findings, in_order_of

MAX_BYTES = 8 << 30  # of the results, and of the table


def export(
    results: str | Path,
    out: str | Path,
    table: str | Path | None = None,
    overwrite: bool = False,
    reading: Mapping[str, Any] | None = None,
) -> int:
    """Write a run's rows, or those of `assign` or `lookup`, to the file `out`; return their number.

    With `table`, the file has that table's rows and columns too. No Spark is started.
    """
    folder, target = paths.located(results), paths.located(out)
    kind = re.sub(r"^fit$", "fits", target.suffix.lower()[1:])
    if kind not in (*output.WRITERS, "h5ad"):
        raise DnmError(f"{out} must end in .parquet, .csv, .fits or .h5ad.")
    if (library := {"fits": "astropy", "h5ad": "anndata"}.get(kind)) and not (
        importlib.util.find_spec(library)
    ):
        raise DnmError(f"Writing {kind} files needs `pip install {library}`.")
    model = Model.load(folder / "model") if (folder / "model").exists() else None
    files = None if table is None else _files(paths.located(table), reading or {}, model)
    if files and str(paths.absolute(target)) in map(str, files.paths):
        raise DnmError(f"{out} is the table itself; export to a copy.")
    if target.exists() and not overwrite:
        raise DnmError(f"{out} exists; add --overwrite to replace it.")
    if kind == "h5ad" and not (files and files.form.name == "h5ad" and len(files.paths) == 1):
        raise DnmError(
            "An .h5ad export is a copy of the .h5ad file given as --table; or export a .csv."
        )

    own = next((folder / n for n in ("assignments", "rows") if (folder / n).exists()), folder)
    if files and any((place / UNORDERED).exists() for place in (own, folder / "latent")):
        raise DnmError(
            f"{results} came from a table with no lasting order, so its row_id is no position in "
            f"{table}; map the files themselves, or give the table an id."
        )
    rows = _whole(_every(ParquetFiles.written(own)))
    join = partial(
        in_order_of, by_position=None if model is None else not model.preparation.choice.id
    )
    if files and kind == "h5ad":
        return _into_anndata(rows, join, folder, files.paths[0], target)
    if files:
        source = _read(files, rows.column_names[0])
        rows = beside(source, join(source, rows))
    with paths.creating(target) as file:
        output.WRITERS[kind](rows, file)
    return len(rows)


def _files(table: Path, reading: Mapping[str, Any], model: Model | None) -> Files:
    files = Files.at(table, Settings().changed(reading))
    same = model.reading(files.form.name) if model else {}
    return replace(files, settings=Settings().changed(same | dict(reading)))


def _every(files: ParquetFiles) -> Iterable[pa.Table]:
    columns = {name: name for name in files.schema.names}
    return (pa.table(b, metadata=files.schema.metadata) for b in files.batches(columns, 2**16))


def _read(files: Files, id_name: str) -> pa.Table:
    if files.form is PARQUET and not files.transposes:
        return _whole(_every(ParquetFiles(files.paths, files.top)))
    if not files.form.module:
        raise DnmError(f"Only Spark reads {files.form.name}; `dnm convert` the table first.")
    # As a job read it, an id in a text file is not rounded to a real.
    has_id = (
        files.form is CSV
        and not files.transposes
        and Finder(files.head().column_names).has(id_name)
    )
    return _whole(files.every_table(text=(id_name,) * has_id))


def _whole(tables: Iterable[pa.Table]) -> pa.Table:
    held, size = [], 0
    for table in tables:
        held.append(portable(table))
        if (size := size + table.nbytes) > MAX_BYTES:
            raise DnmError(
                f"One file takes at most {MAX_BYTES >> 30} GB; join the Parquet folders in Spark."
            )
    if not held:
        raise DnmError("The table has no rows.")
    schema = without_null_types(common_schema([table.schema for table in held], "the table"))
    return pa.concat_tables(conformed(table, schema) for table in held)


def _into_anndata(rows: pa.Table, join: Callable, folder: Path, source: Path, target: Path) -> int:
    """Only `obs` and `obsm` of the copy are touched, so the matrix is never loaded."""
    from dnm_spark.formats import h5ad

    with tempfile.TemporaryDirectory() as scratch:
        with source.open("rb") as old, (copy := Path(scratch, "copy.h5ad")).open("wb") as new:
            shutil.copyfileobj(old, new)
        with h5ad.annotating(copy) as (about, obs, obsm):
            own = join(about, rows)
            for name, column in findings(own).items():
                obs[f"dnm_{name}"] = _for_obs(name, column.to_pandas())
            obsm["X_dnm"] = np.column_stack([own["map_col"], own["map_row"]]).astype(np.float32)
            if (folder / "latent").exists():
                latent = _whole(_every(ParquetFiles.written(folder / "latent")))
                vectors = join(about, latent)["latent"].combine_chunks()
                obsm["X_dnm_latent"] = as_matrix(
                    vectors, "latent", width_of("latent", [vectors]) or 1
                )
        with copy.open("rb") as old, paths.creating(target) as new:
            shutil.copyfileobj(old, new)
    return len(own)


def _for_obs(name: str, values: pd.Series) -> Any:
    """Scanpy groups and colours by categories of text."""
    whole = values.astype("Int32") if name in ("neuron", "map_row", "map_col", "cluster") else None
    if whole is not None and name == "cluster":
        return whole.astype("category").cat.rename_categories(str).array
    if whole is not None:
        return whole.array if whole.hasnans else whole.to_numpy(np.int32)
    if values.dtype == object:
        return pd.Categorical(
            values.map(str, "ignore"), pd.Index(sorted(values.dropna().map(str).unique()), object)
        )
    return values.to_numpy()
