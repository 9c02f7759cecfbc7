"""One pass over the table that checks it and learns its scaling."""

import operator
from collections.abc import Iterator
from functools import partial, reduce

from dnm_spark.analysis.moments import Moments
from dnm_spark.autoencoder.grid import Grid
from dnm_spark.errors import DnmError
from dnm_spark.settings import Settings
from dnm_spark.spark.arrow import Batches
from dnm_spark.spark.scan import reduced
from dnm_spark.tables.preparation import Preparation, split
from dnm_spark.tables.table import Selection


def learn_preparation(selection: Selection, settings: Settings) -> Preparation:
    choice, numbers = selection.choice, selection.numbers
    features, errors = numbers.names(choice.features), numbers.names(choice.errors)
    if errors and len(errors) != len(features):
        raise DnmError(f"There are {len(features)} features but {len(errors)} errors for them.")
    if choice.weight and numbers.widths[choice.weight]:
        raise DnmError(f"The weight column '{choice.weight}' holds arrays, not single numbers.")
    Grid.of(settings, len(features))  # refuses an image of another size

    def measure(batches: Batches) -> Iterator[Moments]:
        for batch in batches:
            rows = split(numbers(batch), features, bool(errors), choice.weight)
            yield Moments.of(rows.values, rows.weights)

    moments = reduced(selection.values, measure, partial(reduce, operator.add))
    if moments is None or moments.rows == 0:
        raise DnmError("The table has no rows.")
    return Preparation.learn(choice, dict(numbers.widths), features, moments, settings.scaling)
