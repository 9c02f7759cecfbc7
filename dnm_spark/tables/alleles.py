"""Preparing genotypes: every common variant, scaled by its allele frequency."""

from dataclasses import replace

import numpy as np

from dnm_spark.errors import DnmError
from dnm_spark.tables import passes
from dnm_spark.tables.columns import ColumnChoice
from dnm_spark.tables.derivation import Derivation
from dnm_spark.tables.extremes import Extremes
from dnm_spark.tables.passes import S, Table
from dnm_spark.tables.preparation import BY_FREQUENCY, Cleaning, Preparation
from dnm_spark.tables.scaling import Tallies, rounded


def prepare_genotypes(
    table: Table[S], choice: ColumnChoice, min_maf: float
) -> tuple[S, Preparation]:
    """Learn the preparation in one pass, and return it with the selection of common variants.

    A dosage x of an allele with frequency p becomes (x - 2p) / sqrt(2p (1 - p)).
    """
    selection = table.select(choice)
    moments, names = passes.feature_moments(selection), selection.extractor.features
    if tuple(names) != choice.features:
        raise DnmError("Genotypes need a named column for each variant; give --no-genotypes.")
    frequency = moments.mean / 2
    if (odd := (frequency < 0) | (frequency > 1)).any():
        raise DnmError(
            f"'{names[odd.argmax()]}' has a mean of {2 * frequency[odd.argmax()]:.3g}, so it holds "
            "no dosages from 0 to 2; leave it out, or give --no-genotypes."
        )
    minor = np.minimum(frequency, 1 - frequency).round(9)
    if not (kept := (minor >= min_maf) & (minor > 0)).any():
        raise DnmError(f"No variant has a minor allele frequency of {min_maf:g}; lower --min-maf.")
    common = tuple(name for name, is_kept in zip(names, kept, strict=True) if is_kept)
    selection, p = table.select(replace(choice, features=common)), frequency[kept]

    none = np.zeros((len(p), 1), int)
    tallies = Tallies(moments.of_some(kept), np.zeros(len(p)), np.full(len(p), 2), none[:, 0], none)
    cleaning = Cleaning(list(common), False, Extremes.none(len(p)), Derivation())
    centre, spread = (x.tolist() for x in rounded(2 * p, np.sqrt(2 * p * (1 - p))))
    learned = Preparation.of(selection.extractor, cleaning, tallies, centre, spread)
    return selection, replace(learned, scale=BY_FREQUENCY, chosen_from=len(names))
