"""Marking the rows that meet a user's SQL condition."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from dnm_spark.errors import DnmError
from dnm_spark.spark.io.frames import quoted
from dnm_spark.spark.runtime.scan import PASSED, Scan
from dnm_spark.tables.codes import without_codes
from dnm_spark.tables.condition import Condition
from dnm_spark.tables.names import FAILS, FILTERED

OURS = "dnm_"  # before a result's name, where the table has a column of that name too


def with_selected(rows: Scan, condition: Condition, passed: Mapping[str, Sequence[float]]) -> Scan:
    """The rows with a column `selected` in place of the table's columns that were passed along.

    `passed` has those columns' names, each with its codes for a missing value.
    """
    return _evaluated(rows, condition, passed, _holds, pa.field("selected", pa.bool_()))


def with_reasons(rows: Scan, condition: Condition, passed: Mapping[str, Sequence[float]]) -> Scan:
    """Like `with_selected`, but `FILTERED` has the first part of the condition that a row fails."""

    def reason(whole: Condition) -> Column:
        return F.coalesce(*(F.when(~_holds(x), FAILS + x.text) for x in whole.parts()))

    return _evaluated(rows, condition, passed, reason, pa.field(FILTERED, pa.string()))


def meeting(frame: DataFrame, text: str) -> DataFrame:
    """The rows of a DataFrame that meet a condition."""
    try:
        _ = (kept := frame.where(text)).schema  # Spark Connect looks only now
    except AnalysisException as error:
        raise DnmError(f"Cannot select by {text!r}: {str(error).strip().splitlines()[0]}") from None
    return kept


def _holds(condition: Condition) -> Column:
    return F.coalesce(F.expr(condition.text), F.lit(False))


def _evaluated(
    rows: Scan,
    condition: Condition,
    passed: Mapping[str, Sequence[float]],
    verdict: Callable[[Condition], Column],
    field: pa.Field,
) -> Scan:
    results = [name for name in rows.schema.names if not name.startswith(PASSED)]
    places = {name: f"{PASSED}{i}" for i, name in enumerate(passed)}
    ours = {prefix + name: name for prefix in (OURS, "") for name in results}
    meanings = {word: ours[name] for word, name in condition.columns(ours).items()}
    changes: dict[str, Callable] = {}
    for word, name in condition.columns(passed).items():
        codes = set(passed[name]) - condition.numbers_sought(word)
        meanings[word] = places[name]
        changes[places[name]] = partial(_for_sql, list(codes), condition.tests_bits(word))

    plain = {name: f"_c{i}" for i, name in enumerate(rows.schema.names)}
    kept = [plain[name] for name in results]
    named = [f"{plain[name]} AS {quoted(word)}" for word, name in meanings.items()]
    try:
        frame = rows.changed(changes).renamed(plain).as_frame().selectExpr(*kept, *named)
        marked = Scan.of(frame.select(*kept, verdict(condition).alias(field.name)))
    except AnalysisException as error:
        cause = re.sub(r"`_c\d+`,? ?", "", str(error).strip().splitlines()[0])
        if unknown := re.search(r"UNRESOLVED_COLUMN.*? name (`.*?`) cannot", cause):
            among = "neither the results nor any --table have" if results else "the table lacks"
            cause = f"{among} a column {unknown[1]}."
        raise DnmError(f"Cannot select by {condition.text!r}: {cause}") from None
    # Spark has no unsigned integers, so an id comes back as a decimal.
    schema = pa.schema([*map(rows.schema.field, results), field])
    return marked.then(
        lambda rows: (x.rename_columns(schema.names).cast(schema) for x in rows), schema
    )


def _for_sql(codes: Sequence[float], as_bits: bool, column: pa.Array) -> pa.Array:
    if as_bits and column.type == pa.uint64():  # Spark would make a decimal, which has no bits
        return column.view(pa.int64())
    return without_codes(column, codes)
