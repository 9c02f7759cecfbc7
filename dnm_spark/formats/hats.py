"""Finds the files that hold the rows of a HATS catalogue.

Beside its leaf files, a catalogue keeps a thumbnail and sky maps. A collection adds margin and
index catalogues, which repeat rows of the main one.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection

from dnm_spark.errors import DnmError
from dnm_spark.tables.columns import some_of

_LEAF = re.compile(
    r"(|.*?/)(dataset/)?Norder=\d+/Dir=\d+/Npix=\d+(/[^/]+)?(\.parquet|\.parq|\.pq)", re.I
)
_PROPERTIES = "catalog_info.json", "properties", "hats.properties"  # the newest that exists counts
_OWN = re.compile(
    r"(^|/)(Norder=|index/|(\w+\.)?properties$|\w+_info\.(csv|json)$|README"
    r"|(point_map|skymap[.\d]*)\.fits$|(data_thumbnail|per_p\w+_statistics)\.parquet$)|\.(png|html)$"
)
_IS_SUPPLEMENT = re.compile(rb"(dataproduct|catalog)_type\W+(margin|index|map|association)")


def leaves(names: Collection[str], start: Callable[[str], bytes], where: str) -> list[str]:
    """The main catalogue's leaf files; none if these files are no HATS catalogue."""
    catalogues = defaultdict(list)
    for name in names:
        if "Npix=" in name and (leaf := _LEAF.fullmatch(name)):
            catalogues[leaf[1]].append(name)
    if len(catalogues) < 2:
        return next(iter(catalogues.values()), [])
    described = {top: top + n for top in catalogues for n in _PROPERTIES if top + n in names}
    main = [
        top
        for top in catalogues
        if top not in described or not _IS_SUPPLEMENT.search(start(described[top]))
    ]
    if len(main) != 1:
        raise DnmError(f"{where} holds the HATS catalogues {some_of(catalogues)}; give one.")
    return catalogues[main[0]]


def belongs(name: str) -> bool:
    """Whether HATS itself writes a file of this name."""
    return _OWN.search(name) is not None
