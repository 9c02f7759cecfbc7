"""The kinds of result that an output folder can hold, and the names that belong to each."""

from fnmatch import fnmatchcase
from typing import NamedTuple

#: A file among results whose row_id counted the rows of a table that has no lasting order.
UNORDERED = "_UNORDERED"
#: The model that placed these rows. Readers of Parquet pass over a name that starts with _.
MODEL_COPY = "_model"


class Output(NamedTuple):
    """A kind of result. `parts` are patterns for the names directly inside its folder."""

    name: str  # for messages
    mark: str  # a file that only this kind has
    parts: tuple[str, ...]


REPORT_PARTS = ("report.html", "figures")
PROFILE_PARTS = ("profiles.npz", "planes")
MAP_PARTS = (
    *("model", "assignments", "neurons.parquet", "metrics.json"),
    *PROFILE_PARTS,
    *REPORT_PARTS,
)

RUN = Output("a run", "model/model.json", ("latent", *MAP_PARTS))
LOOKUP = Output(
    "a lookup",
    "reference.parquet",
    ("rows", "reference.parquet", "uncovered.parquet", "distribution.parquet"),
)
CONTRAST = Output(
    "a contrast",
    "regions.parquet",
    ("clusters.parquet", "regions.parquet", "map.parquet", "samples.parquet"),
)
COMPARISON = Output("a comparison", "trials.csv", ("trials.csv", "figures"))
TABLE = Output(
    "a Parquet table",
    "_SUCCESS",
    ("part-*", ".part-*", "_SUCCESS", "._SUCCESS.crc", "*.parquet", UNORDERED, MODEL_COPY),
)
#: A folder that has the marks of several kinds counts as the first.
OUTPUTS = RUN, LOOKUP, CONTRAST, COMPARISON, TABLE


def within(name: str, parts: tuple[str, ...]) -> bool:
    """Whether a path, relative to the output folder, is one of `parts` or lies inside one."""
    return any(fnmatchcase(name.split("/")[0], part) for part in parts)
