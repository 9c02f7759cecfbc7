"""What each feature of a job costs in a running session, as a multiple of the plain `fit`."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import anndata
import flowio
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from astropy.table import Table

from benchmarks import inputs
from benchmarks.measure import ratios, timed
from dnm_spark import Run, pipeline
from dnm_spark.settings import AUTOENCODERS
from dnm_spark.spark.runtime.session import own_session

SIZES = (3000, "40x40"), (300_000, "200x200")
OPTIONS = pipeline.Options(overwrite=True, quiet=True)
Cases = Iterator[tuple[str, Callable]]

SETTINGS = {
    "id and label": {"id": "name", "label": "kind"},
    "hex torus": {"topology": "hex", "toroidal": True},
    "cosine": {"metric": "cosine"},
    "manhattan": {"metric": "manhattan"},
    "errors": {"errors": "e*"},
    "one-hot": {"one_hot": "kind"},
    "colours": {"colours": "x*"},
    "robust scaling": {"scale": "robust"},
    "50 clusters": {"clusters": 50},
}


def _write_hdf5(frame: pd.DataFrame, path: Path) -> None:
    with h5py.File(path, "w") as file:
        file.update(frame.to_dict("series"))


def _write_fcs(frame: pd.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        flowio.create_fcs(file, frame.to_numpy().ravel().tolist(), list(frame))


def _write_tiny_files(frame: pd.DataFrame, path: Path, write: Callable) -> None:
    path.mkdir()
    for number, part in enumerate(np.array_split(np.arange(len(frame)), 2000)):
        write(frame.iloc[part], path / f"{number:04}{path.suffix}")


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    with pa.output_stream(path) as file:
        pa.csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), file)


def _write_astropy(frame: pd.DataFrame, path: Path, **how: str) -> None:
    Table.from_pandas(frame).write(path, **how)


WRITERS = {
    "a.csv": _write_csv,
    "a.csv.gz": _write_csv,
    "a.orc": pd.DataFrame.to_orc,
    "a.fits": _write_astropy,
    "a.fits.gz": _write_astropy,
    "a.ecsv": _write_astropy,
    "a.vot": partial(_write_astropy, format="votable"),
    "a.hdf5": _write_hdf5,
    "a.h5ad": lambda frame, path: anndata.AnnData(frame.rename(index=str)).write_h5ad(path),
    "a.fcs": _write_fcs,
    "2000.parquet": partial(_write_tiny_files, write=pd.DataFrame.to_parquet),
    "2000.csv": partial(_write_tiny_files, write=_write_csv),
    "2000.fits": partial(_write_tiny_files, write=_write_astropy),
}


def run() -> None:
    with own_session(None, None):
        for title, cases in GROUPS.items():
            ratios(title, {f"{n:,} rows, {shape}": seconds(cases, n, shape) for n, shape in SIZES})
        ratios("Widths, on 2,000 rows", {"The default map": seconds(widths, 2000, None)})


def seconds(cases: Callable[..., Cases], n_rows: int, shape: str | None) -> dict[str, float]:
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        catalogue(n_rows).to_parquet(table := folder / "table.parquet")

        def fit(source: object = table, **more: object) -> Callable:
            settings = {"features": "x*", "autoencoder": "none", "map": shape} | more
            return partial(pipeline.fit, source, folder / "run", settings, OPTIONS)

        for name, work in cases(fit, table):
            found[name] = timed(work, 60 if name == "plain" else 0, 2)[0]  # the first warms up
            print(f"{n_rows:,} rows, {name}: {found[name]:.2f}", file=sys.stderr)
    return found


def catalogue(n_rows: int) -> pd.DataFrame:
    values, random = inputs.ribbons(n_rows), np.random.default_rng(0)
    errors = pd.DataFrame(random.lognormal(-2, 0.5, values.shape).astype("f4")).add_prefix("e")
    frame = pd.concat([pd.DataFrame(values).add_prefix("x"), errors], axis=1)
    kind = np.array(list("abcdefgh"))[(values[:, :3] > 0) @ [1, 2, 4]]
    return frame.assign(name=frame.index.map("J{:09}".format), kind=kind, z=values[:, 0] ** 2)


def tables(fit: Callable, table: Path) -> Cases:
    yield "plain", fit()
    frame, random = pd.read_parquet(table).filter(regex="^x"), np.random.default_rng(0)
    for name, write in WRITERS.items():
        write(frame, path := table.with_name(name))
        yield name, fit(path)
    yield "pandas", fit(frame)
    yield "Spark DataFrame", fit(pipeline.session().read.parquet(str(table)))
    yield "5 rows", fit(frame[:5])
    yield "heavily repeated rows", fit(frame.iloc[random.zipf(1.5, len(frame)) % len(frame)])
    yield "a tenth missing", fit(frame.mask(random.random(frame.shape) < 0.1))
    yield "ten times the rows", fit(pd.DataFrame(inputs.ribbons(10 * len(frame))).add_prefix("x"))


def settings(fit: Callable, _: Path) -> Cases:
    yield "plain", fit()
    yield from ((name, fit(**more)) for name, more in SETTINGS.items())


def uses(fit: Callable, table: Path) -> Cases:
    yield "plain", fit(id="name", label="kind")
    run, frame, out = table.with_name("run"), pd.read_parquet(table), table.with_name
    frame[: len(frame) // 10].to_parquet(reference := out("reference.parquet"))
    yield "assign", partial(pipeline.assign, run, table, out("assign"), OPTIONS)
    yield "Run.assign", lambda: Run(run).assign(frame)
    yield "report", partial(pipeline.report, run)
    summarise = partial(pipeline.statistics, run, table, out("statistics"), options=OPTIONS)
    yield "statistics, counts", partial(summarise, per="kind")
    yield "statistics by neuron", partial(summarise, "x*")
    yield "statistics by cluster", partial(summarise, "x*", "cluster", "kind")
    look_up = partial(pipeline.lookup, run, reference, out=out("lookup"), options=OPTIONS)
    yield "lookup of a class", partial(look_up, "kind")
    yield "lookup of a value", partial(look_up, "z")
    yield "lookup with where", partial(look_up, "z", table=table, where="x0 < 0")
    for kind in "parquet", "csv", "fits":
        yield f"export to {kind}", partial(pipeline.export, run, out(f"out.{kind}"), table)
    trial = {"features": "x*", "label": "kind", "autoencoder": "none"}
    one = pipeline.Design(seeds=1)
    yield "compare, a trial", partial(pipeline.compare, table, out("compare"), trial, one, OPTIONS)


def networks(fit: Callable, _: Path) -> Cases:
    yield "plain", fit(autoencoder="basic")
    yield from ((kind, fit(autoencoder=kind)) for kind in AUTOENCODERS[1:])
    yield "conv, 4x4 images", fit(autoencoder="conv", image="4x4")
    yield "cluster term", fit(autoencoder="basic", cluster_weight=1)
    yield "two workers", fit(autoencoder="basic", workers=2)


def widths(fit: Callable, table: Path) -> Cases:
    yield "plain", fit()
    for width in 2000, 20_000:
        frame = pd.DataFrame(inputs.ribbons(2000, width)).add_prefix("x")
        frame.to_parquet(path := table.with_name(f"{width}.parquet"))
        yield f"{width:,} columns", fit(path)
        yield f"{width:,} columns, 3 epochs", fit(path, autoencoder="basic", max_epochs=3)
    _write_csv(frame, path := table.with_name("wide.csv"))
    yield "20,000 columns of CSV", fit(path)


GROUPS = {"Tables": tables, "Settings": settings, "Uses": uses, "Autoencoders": networks}
