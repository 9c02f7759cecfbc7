"""The formats, and which of them a list of files is in."""

import importlib
import importlib.util
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.formats import hats
from dnm_spark.formats.request import Reader, Request

_EXTRAS = {"astropy": "astronomy", "h5py": "astronomy or genomics"}


class Format(NamedTuple):
    name: str
    pattern: str  # of a file's name
    module: str = ""  # in this package, with a `read`; none where only Spark reads it
    needs: tuple[str, ...] = ()
    magic: bytes = b""
    splits: bool = False  # tasks can each read a piece of one file
    wide: bool = False  # only the chosen columns are worth reading
    samples_across: bool = False  # a column per sample
    file_is_sample: bool = False

    @property
    def reader(self) -> Reader:
        for library in self.needs:
            if not importlib.util.find_spec(library):
                raise DnmError(
                    f"Reading {self.name} files needs `pip install {library}`, on the driver and "
                    f"the executors; it is in the {_EXTRAS.get(library, 'genomics')} extra."
                )
        return importlib.import_module(f"dnm_spark.formats.{self.module}").read


_PACKED = r"(\.gz|\.bgz|\.bz2|\.xz)?$"
_HDF5 = b"\x89HDF"
PARQUET = Format("parquet", r"\.(parquet|parq|pq)$|^[^.]*\d[^.]*$", "parquet", magic=b"PAR1")
ORC = Format("orc", r"\.orc$", magic=b"ORC")
CSV = Format("csv", rf"\.(csv|tsv|tab|psv){_PACKED}", "text", splits=True, wide=True)
FORMATS = [
    PARQUET,
    ORC,
    CSV,
    Format("fits", rf"\.(fits?|fts|ldac){_PACKED}", "fits", ("astropy",), b"SIMPLE  =", True, True),
    Format("ecsv", rf"\.ecsv{_PACKED}", "ecsv", ("astropy",), b"# %ECSV"),
    Format("votable", rf"\.(vot|votable|xml){_PACKED}", "votable", ("astropy",), b"<?xml"),
    Format("hdf5", r"\.(h5|hdf5?|he5)$", "hdf5", ("h5py",), _HDF5, True, True),
    Format("h5ad", r"\.h5ad$", "h5ad", ("anndata",), _HDF5, True, file_is_sample=True),
    Format("mtx", rf"\.mtx{_PACKED}", "tenx", (), b"%%MatrixMarket", file_is_sample=True),
    Format("fcs", r"\.fcs$", "fcs", ("flowio",), b"FCS", file_is_sample=True),
    Format("gct", rf"\.gct{_PACKED}", "gct", (), b"#1.", samples_across=True),
    Format("vcf", rf"\.(vcf|bcf){_PACKED}", "vcf", ("cyvcf2",), b"##file", samples_across=True),
]
BY_NAME = {form.name: form for form in FORMATS} | {"tsv": CSV, "txt": CSV}

_PLAIN_TEXT = rf"\.(txt|dat|cat|ascii|tbl|ipac|raw){_PACKED}"
_OF_MATRIX = rf"(features|genes|barcodes)\.tsv{_PACKED}"


def recognise(
    names: Sequence[str], wanted: str | None, where: str, start: Callable[[str], bytes]
) -> tuple[Format, list[str]]:
    """The format of the data among these files, and the files that hold it."""

    def matching(pattern: str) -> list[str]:
        return [name for name in names if re.search(pattern, name.rpartition("/")[2], re.I)]

    if not names:
        raise DnmError(f"{where} has no rows (names that start with . or _ are not read).")
    if wanted in (None, "parquet") and (leaves := hats.leaves(names, start, where)):
        return PARQUET, leaves
    if wanted:
        return BY_NAME[wanted], matching(BY_NAME[wanted].pattern) or list(names)
    found = {form: files for form in FORMATS if (files := matching(form.pattern))}
    if BY_NAME["mtx"] in found and set(found.get(CSV, ())) <= set(matching(_OF_MATRIX)):
        found.pop(CSV, None)
    if len(found) > 1:
        kinds = " and ".join(f"{form.name} ({files[0]})" for form, files in found.items())
        raise DnmError(f"{where} mixes {kinds}; choose one with --format.")
    if found:
        return found.popitem()
    if plain := matching(_PLAIN_TEXT):
        return BY_NAME["fits"] if start(plain[0]).startswith(b"SIMPLE  =") else CSV, plain
    raise DnmError(
        f"Cannot tell the format of {names[0]}; give --format, one of "
        f"{', '.join(form.name for form in FORMATS)} or a Spark data source."
    )


def tables_in(form: Format, path: Path, request: Request) -> Iterator[pa.Table]:
    reader = form.reader
    with naming(path, form):
        yield from reader(path, request)


@contextmanager
def naming(path: Path, form: Format) -> Iterator[None]:
    """Each library has its own exceptions for a damaged file; all become one line with its name."""
    try:
        yield
    except MemoryError:
        raise
    except FileNotFoundError:
        raise DnmError(f"{path} is gone, or the executors do not share its disk.") from None
    except Exception as error:
        said = " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__
        raise DnmError(f"Cannot read {path} as {form.name}: {said}.{_hint(path, form)}") from None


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
