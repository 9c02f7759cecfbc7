"""The columns that folders named `column=value` stand for, as Spark's `partitionBy` writes them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa

_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE = r"0|-?[1-9]\d*"  # with a leading zero it is a name, such as that of a tile
# A longer whole number would be rounded, and 12E3 is likelier a name than a number.
_REAL = r"-?(0|[1-9]\d{0,14}|(0|[1-9]\d*)(\.\d+([eE][-+]?\d+)?|e[-+]\d+)|Infinity|inf)|NaN"
_DATE = r"\d{4}-\d\d-\d\d"
_TYPES = [
    *((_WHOLE, kind) for kind in (pa.int32(), pa.int64(), pa.decimal128(38))),
    (_REAL, pa.float64()),
    (_DATE, pa.date32()),
    (rf"{_DATE}( \d\d:\d\d:\d\d(\.\d+)?)?", pa.timestamp("us")),
]


def folder_values(folder: str) -> dict[str, str | None]:
    """The value of each column that the folders of this relative path name."""
    pairs = (part.split("=", 1) for part in folder.split("/") if "=" in part)
    return {unquote(name): None if text in (_NULL, "") else unquote(text) for name, text in pairs}


def folder_type(values: Iterable[str | None]) -> pa.DataType:
    """The type that Spark infers for these values, or text if that type would change one."""
    texts = list({text for text in values if text is not None})
    for pattern, kind in _TYPES:
        if texts and all(re.fullmatch(pattern, text) for text in texts):
            with suppress(pa.ArrowInvalid):
                if len(pa.array(texts).cast(kind).unique()) == len(texts):  # 1.1 is not 1.10
                    return kind
    return pa.string()
