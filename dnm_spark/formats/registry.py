"""The formats, their readers, and the errors for files that cannot be read."""

import importlib
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.formats.request import Reader, Request
from dnm_spark.formats.streams import opened

_EXTRAS = {"astropy": "astronomy", "h5py": "astronomy or genomics"}


class Format(NamedTuple):
    """A file format: how to recognise its files, which module reads them, and what it can do."""

    name: str
    pattern: str  # of a file's name
    module: str = ""  # in this package, with a `read`; none where only Spark reads it
    needs: tuple[str, ...] = ()
    magic: bytes = b""
    splits: bool = False  # tasks can each read a piece of one file
    wide: bool = False  # only the chosen columns are worth reading
    samples_across: bool = False  # a column per sample
    file_is_sample: bool = False
    beside: str = ""  # the pattern of the files that are read along with one of these

    def __reduce__(self) -> tuple:
        """Unpickled on an executor, it is the registry's own object, so `is` works there too."""
        return _named, (self.name,)

    @property
    def reader(self) -> Reader:
        """The format's `read` function. A missing library raises an error that names it."""
        for library in self.needs:
            if not importlib.util.find_spec(library):
                raise DnmError(
                    f"Reading {self.name} files needs `pip install {library}`, on the driver and "
                    f"the executors; it is in the {_EXTRAS.get(library, 'genomics')} extra."
                )
        return importlib.import_module(f"dnm_spark.formats.{self.module}").read


PACKED = r"(\.gz|\.bgz|\.bz2|\.xz)?$"
_HDF5 = b"\x89HDF"
PARQUET = Format("parquet", r"\.(parquet|parq|pq)$|^[^.]*\d[^.]*$", "parquet", magic=b"PAR1")
ORC = Format("orc", r"\.orc$", magic=b"ORC")
CSV = Format("csv", rf"\.(csv|tsv|tab|psv){PACKED}", "text", splits=True, wide=True)
FCS = Format("fcs", r"\.fcs$", "fcs", ("flowio",), b"FCS", file_is_sample=True)
ZARR = Format("zarr", r"/$", "h5ad", ("anndata", "zarr"), splits=True, file_is_sample=True)
MTX = Format(
    "mtx",
    rf"\.mtx{PACKED}",
    "tenx",
    magic=b"%%MatrixMarket",
    file_is_sample=True,
    beside=rf"(features|genes|barcodes|cell_metadata)\.(tsv|csv|txt){PACKED}",
)
_PLINK: dict[str, Any] = {"samples_across": True, "beside": r"\.(bim|fam|psam|pvar(\.zst)?)$"}
FORMATS = [
    PARQUET,
    ORC,
    CSV,
    Format("fits", rf"\.(fits?|fts|ldac){PACKED}", "fits", ("astropy",), b"SIMPLE  =", True, True),
    Format("ecsv", rf"\.ecsv{PACKED}", "ecsv", ("astropy",), b"# %ECSV"),
    Format("votable", rf"\.(vot|votable|xml){PACKED}", "votable", ("astropy",), b"<?xml"),
    Format("hdf5", r"\.(h5|hdf5?|he5)$", "hdf5", ("h5py",), _HDF5, True, True),
    Format("h5ad", r"\.h5ad$", "h5ad", ("anndata",), _HDF5, True, file_is_sample=True),
    Format("h5mu", r"\.h5mu$", "h5ad", ("anndata",), b"MuData", True, file_is_sample=True),
    Format("loom", r"\.loom$", "loom", ("h5py",), _HDF5, True, file_is_sample=True),
    ZARR,
    MTX,
    FCS,
    Format("gct", rf"\.gct{PACKED}", "gct", (), b"#1.", samples_across=True, beside=r"\.cls$"),
    Format("vcf", rf"\.(vcf|bcf){PACKED}", "vcf", ("cyvcf2",), b"##file", samples_across=True),
    Format("bed", r"\.bed$", "plink", ("bed_reader",), b"l\x1b\x01", **_PLINK),
    Format("pgen", r"\.pgen$", "plink", ("pgenlib",), b"l\x1b", **_PLINK),
]
BY_NAME = {form.name: form for form in FORMATS} | {"tsv": CSV, "txt": CSV}


def _named(name: str) -> Format:
    return BY_NAME[name]


def tables_in(form: Format, path: Path, request: Request) -> Iterator[pa.Table]:
    """Read one file with its format's reader, naming the file in any error."""
    reader = form.reader
    with naming(path, form):
        yield from reader(path, request)


def start_of(path: Path, form: Format = CSV, size: int = 1 << 16) -> bytes:
    """A file's first bytes, unpacked."""
    with naming(path, form), opened(path) as file:
        return file.read(size)


@contextmanager
def naming(path: Path | str, form: Format) -> Iterator[None]:
    """Turn any library's error in reading a file into a one-line `DnmError` that names the file."""
    try:
        yield
    except MemoryError:
        raise
    except FileNotFoundError:
        raise DnmError(f"{path} is gone, or the executors do not share its disk.") from None
    except Exception as error:
        said = " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__
        hint = "" if isinstance(path, str) else _hint(path, form)  # only Spark can open such a URI
        raise DnmError(f"Cannot read {path} as {form.name}: {said}.{hint}") from None


def _hint(path: Path, form: Format) -> str:
    with suppress(OSError), path.open("rb") as file:
        start = file.read(20)
        if not start:
            return " The file is empty."
        if start.startswith(b"\x1f\x8b"):
            return "" if path.suffix.endswith("gz") else " It is gzipped; end its name with .gz."
        if form.magic and start.startswith(form.magic):
            return " It may be cut short." if form is PARQUET else ""
        for other in FORMATS:
            if other.magic and start.startswith(other.magic):
                return f" It looks like {other.name}; try --format {other.name}."
    return ""
