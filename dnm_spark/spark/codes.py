"""Which numbers mean a missing value in the columns that a finished run is asked about."""

from collections.abc import Sequence

from dnm_spark.model import Model
from dnm_spark.spark.prepare import learn_codes, survey
from dnm_spark.spark.table import Selection, Table
from dnm_spark.tables.codes import KNOWN_CODES
from dnm_spark.tables.columns import Choice


def missing_codes(
    table: Table, selection: Selection, model: Model, columns: Sequence[str]
) -> dict[str, list[float]]:
    """The codes of these `columns`, and of each element of those that hold arrays.

    A feature has the codes that the model learned. Any other column is judged by its own values,
    which costs a pass over those columns.
    """
    preparation, given = model.preparation, model.settings.missing_codes
    extremes, n_bands = preparation.extremes, preparation.derivation.n_bands
    codes = {name: list[float]() for name in columns}
    for i, name in enumerate(selection.numbers.features):
        codes[name] = extremes.codes_of(i, is_band=i < n_bands)
    layout, choice = table.layout, selection.choice
    judged = {*choice.features, *choice.counted, *layout.elements}
    others = tuple(name for name in columns if layout.numeric[name] and name not in judged)
    if others and given != []:
        own = table.select(Choice(others))
        summary = survey(own, model.settings.seed, None).summary
        learned = learn_codes(summary, [*KNOWN_CODES, *(given or [])], everywhere=False)
        codes |= {name: learned.codes_of(i) for i, name in enumerate(own.numbers.features)}
    return codes
