"""What the readers of genotypes share: a table of dosages, with a column per sample."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from dnm_spark.formats.request import Request
from dnm_spark.tables.layout import GENOTYPES, noted

_ABOUT = {"variant": pa.string(), "chrom": pa.string(), "pos": pa.int64(), "rsid": pa.string()}


def variants_at_once(n_samples: int, request: Request) -> int:
    """How many variants to put in one table. Each column has a cost, so there are many."""
    return max(4 * request.table_bytes // (n_samples + 800), 1)


def variant_name(chrom: str, position: int, reference: str, others: Sequence[str]) -> str:
    """A name that says which allele is counted, and is the same in every format."""
    return f"{chrom}:{position}:{reference}:{','.join(others)}"


def dosage_table(
    variants: Sequence[tuple],
    dosages: np.ndarray,
    samples: Sequence[str],
    about_samples: Mapping[str, list] | None = None,
) -> pa.Table:
    """A row for each of `variants`, which are (name, chromosome, position, id).

    `dosages` is (variants, samples), and negative where a call is missing.
    """
    about = zip(zip(*variants, strict=True), _ABOUT.values(), strict=True)
    columns = [pa.array(values, kind) for values, kind in about]
    columns += [pa.array(x, mask=x < 0) for x in np.ascontiguousarray(dosages.T)]
    notes = noted(_ABOUT, kind=GENOTYPES, samples=about_samples or {})
    return pa.table(columns, names=[*_ABOUT, *samples], metadata=notes)
