"""Turns tables of features by samples, such as counts of genes, into a row per sample.

Across files, both samples and features are matched by name.
"""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO

import numpy as np
import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.formats.htseq import SUMMARY_ROW
from dnm_spark.formats.matching import matched
from dnm_spark.formats.matrix import MatrixTables, unique
from dnm_spark.formats.registry import PACKED
from dnm_spark.formats.request import Request
from dnm_spark.formats.spill import SpilledMatrix
from dnm_spark.tables.arrays import as_matrix, holds_numbers, is_plain
from dnm_spark.tables.columns import Finder, some_of
from dnm_spark.tables.layout import GENOTYPES, notes_of, with_notes

MAX_FEATURES, MAX_VALUES = 2_000_000, 100_000_000_000

ID_COLUMN = re.compile(
    r"(?i)(ncbi|entrez)?\W?_?(gene|feature|probe(.?set)?)?\W?_?(id(_ref)?)?|Unnamed: 0"
)
_SYMBOL = re.compile(r"(?i)(hugo|hgnc|gene)?\W?_?(symbol|name)|gene")
_PLACE = re.compile(
    r"(?i)(gene|exon|transcript|eff(ective)?)?\W?_?(start|end|stop|length|width|strand|pos(ition)?"
    r"|chr(om(osome)?)?)"
)
_OF_FEATURECOUNTS = {"Chr", "Start", "End", "Strand", "Length"}


@dataclass
class _Block:
    """One file's values, with a row per sample."""

    file: str
    samples: list[str]
    about: dict[str, list]  # further columns, with a value per sample
    kind: str  # as for `Layout`
    values: SpilledMatrix
    features: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def transposed(files: Mapping[str, Iterable[pa.Table]], request: Request) -> Iterator[pa.Table]:
    """The tables of all these files as one, with a row for each of their numeric columns."""
    with tempfile.TemporaryFile() as disk:
        read = (_block(file, tables, request, disk) for file, tables in files.items())
        if blocks := list(filter(None, read)):
            yield from _by_sample(blocks, request)


def _by_sample(blocks: Sequence[_Block], request: Request) -> Iterator[pa.Table]:
    _name_samples_by_file(blocks)
    joined = _Joined(blocks)
    samples, features = list(joined.samples), list(joined.features)
    about: dict[str, dict] = defaultdict(dict)
    for block in blocks:
        for name, cells in block.about.items():
            about[name] |= zip(block.samples, cells, strict=True)
    columns = {name: list(map(cells.get, samples)) for name, cells in about.items()}
    make = MatrixTables(
        features,
        pa.table({"sample": samples} | columns),
        others=[i for i, name in enumerate(features) if SUMMARY_ROW.fullmatch(name)],
        warnings=sorted({text for block in blocks for text in block.warnings}),
        kind=blocks[0].kind,
    )
    are_calls = blocks[0].kind == GENOTYPES and all(b.values.holds_small_wholes for b in blocks)
    for rows in request.slices(len(samples), len(features) * joined.kind.itemsize):
        table = make(rows, joined.rows(rows), np.int8 if are_calls else None)
        is_last = rows.stop == len(samples)
        yield with_notes(table, warnings=[joined.gaps]) if is_last and joined.gaps else table


def _block(
    file: str, tables: Iterable[pa.Table], request: Request, disk: IO[bytes]
) -> _Block | None:
    block = None
    for table in filter(len, tables):
        if block is None:
            names, block = _roles(file, table.schema, request, disk)
        block.features += table[names].to_pylist()
        _check_size(len(block.samples), len(block.features))
        columns = [as_matrix(table[n].combine_chunks(), n, 1)[:, 0] for n in block.samples]
        block.values.append(np.stack(columns))
        block.warnings += notes_of(table.schema)["warnings"]
    if block:
        block.features = unique(block.features)
    return block


def _roles(file: str, schema: pa.Schema, request: Request, disk: IO[bytes]) -> tuple[str, _Block]:
    """The column that names the features, and an empty block for the columns of samples."""
    notes, finder, first = notes_of(schema), Finder(schema.names), schema.field(0)
    if notes["elements"] or not all(map(is_plain, schema.types)):
        raise DnmError("Only a table of plain columns can be transposed.")
    given = set(map(finder.find, request.text))
    text = [f.name for f in schema if f.name in given or not holds_numbers(f.type)]
    ids = [f.name for f in schema if pa.types.is_integer(f.type) and ID_COLUMN.fullmatch(f.name)]
    # Entrez ids name the genes, unless their symbols or a data frame's real names follow.
    has_better = text and (_SYMBOL.fullmatch(text[0]) or first.name.startswith("Unnamed"))
    names = first.name if first.name in ids and not has_better else next(iter(text), None)
    if names is None:
        raise DnmError(
            f"To be transposed, {file} needs a text column that names its rows, or a first "
            "column with a name such as 'id' or 'GeneID'."
        )
    others = {*text, *ids, *notes["annotations"]}
    numeric = [name for name in schema.names if name not in others]
    places = set() if "samples" in notes else set(filter(_PLACE.fullmatch, numeric))
    samples = [name for name in numeric if name not in places]
    if not samples:
        raise DnmError(f"{file} has no numeric column to become a row.")
    about = notes.get("samples", {})
    if (part := request.settings.part) and not about and Finder(samples).has(part):
        samples = [Finder(samples).find(part)]
    block = _Block(file, samples, about, notes["kind"], SpilledMatrix(disk))
    if guessed := sorted(places - _OF_FEATURECOUNTS):
        block.warnings.append(f"{some_of(guessed)} describe the features, and become no rows.")
    return names, block


def _name_samples_by_file(blocks: Sequence[_Block]) -> None:
    """Name a file's only sample after the file, where the column's name does not tell it apart.

    That is so for `count`, and for a name that several files give to the same features.
    """
    alike = defaultdict(list)
    for block in blocks:
        if len(block.samples) == 1:
            alike[block.samples[0].casefold()].append(block)
    for name, own in alike.items():
        features = set(own[0].features)
        again = (2 * len(features.intersection(b.features)) > len(b.features) for b in own[1:])
        if name == "count" or any(again):
            for block, stem in zip(own, _stems([block.file for block in own]), strict=True):
                block.samples = [stem]


def _stems(files: Sequence[str]) -> Sequence[str]:
    paths = list(map(PurePosixPath, files))
    if len(files) > 1 and len({path.name for path in paths}) == 1:
        return [str(path.parent) for path in paths]
    stems = [re.sub(rf"(?i)([._]ReadsPerGene\.out)?\.\w+{PACKED}", "", file) for file in files]
    return stems if len(set(stems)) == len(files) else files


class _Joined:
    """The matrix of all the blocks' samples by all their features, read some rows at a time."""

    def __init__(self, blocks: Sequence[_Block]) -> None:
        self.samples, self.features = dict[str, int](), dict[str, int]()
        self.kind = np.result_type(*{block.values.kind for block in blocks})
        self._places, self._n_gaps, self._first_gap = [], 0, ""
        for block in blocks:
            block.samples = matched(block.samples, self.samples)
            rows = [self.samples.setdefault(name, len(self.samples)) for name in block.samples]
            names = matched(block.features, self.features)
            columns = [self.features.setdefault(name, len(self.features)) for name in names]
            self._places.append((block, np.array(rows), np.array(columns)))
        _check_size(len(self.samples), len(self.features))

    def rows(self, wanted: slice) -> np.ndarray:
        if len(self._places) == 1:
            return self._places[0][0].values.rows(np.arange(wanted.start, wanted.stop))
        values = np.full((wanted.stop - wanted.start, len(self.features)), np.nan, self.kind)
        given = np.zeros(values.shape, bool)
        for block, rows, columns in self._places:
            if len(which := np.flatnonzero((rows >= wanted.start) & (rows < wanted.stop))):
                own, place = block.values.rows(which), np.ix_(rows[which] - wanted.start, columns)
                if given[place].any():
                    own = _agreed(block, which, own, values[place])
                values[place], given[place] = own, True
        if not (self._n_gaps or given.all()):
            row, column = divmod(int(given.argmin()), len(self.features))
            names = list(self.features)[column], list(self.samples)[wanted.start + row]
            self._first_gap = "'{}' for '{}'".format(*names)
        self._n_gaps += given.size - int(given.sum())
        return values

    @property
    def gaps(self) -> str:
        """A warning, if the files leave gaps in the rows that have been read."""
        size = len(self.samples) * len(self.features)
        return self._first_gap and (
            f"The files do not give every feature for every sample, such as {self._first_gap}; "
            f"{self._n_gaps:,} of {size:,} values are missing for that reason."
        )


def _agreed(block: _Block, rows: np.ndarray, own: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Files may overlap, as long as they give the same values."""
    if (clashes := np.abs(own - earlier) > 0).any():
        row, column = np.unravel_index(clashes.argmax(), clashes.shape)
        raise DnmError(
            f"{block.file} and an earlier file give different values of "
            f"'{block.features[column]}' for '{block.samples[rows[row]]}'. If each file is one "
            "sample, name its column of values with --part; otherwise the names must differ."
        )
    return np.where(np.isnan(own), earlier, own)


def _check_size(n_samples: int, n_features: int) -> None:
    if n_features > MAX_FEATURES or n_samples * n_features > MAX_VALUES:
        raise DnmError(
            f"At most {MAX_FEATURES:,} features and {MAX_VALUES:,} values can be turned into a row "
            "per sample; filter the genes, or thin the variants."
        )
