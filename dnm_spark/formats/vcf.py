"""Genotypes as dosages: the number of a sample's alleles that differ from the reference."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import cyvcf2
import numpy as np
import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import on_disk
from dnm_spark.tables.layout import noted

_ABOUT = ["variant", "chrom", "pos", "rsid"]
_UNKNOWN = -1  # an allele; below it, the padding of a sample with fewer


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    cyvcf2.cyvcf2.set_htslib_log_level(0)
    with on_disk(path) as name:
        variants = cyvcf2.VCF(name)
        samples = variants.samples
        if not samples:
            raise DnmError("It has no samples.")
        size = max(request.table_bytes // (6 * len(samples) + 200), 1)
        while records := [_record(variant) for variant in islice(variants, size)]:
            *about, calls = zip(*records, strict=True)
            dosages = _dosages(calls)
            columns = [pa.array(x, kind) for x, kind in zip(about, _types(), strict=True)]
            columns += [pa.array(x, mask=x == _UNKNOWN) for x in dosages]
            yield pa.table(columns, names=[*_ABOUT, *samples], metadata=noted(_ABOUT))


def _types() -> list[pa.DataType]:
    return [pa.string(), pa.string(), pa.int64(), pa.string()]


def _record(variant: Any) -> tuple:
    name = f"{variant.CHROM}:{variant.POS}:{variant.REF}:{','.join(variant.ALT)}"
    if "GT" not in variant.FORMAT:
        raise DnmError(f"Variant {name} has no genotypes (GT), or its line is cut short.")
    return name, variant.CHROM, variant.POS, variant.ID, variant.genotype.array()


def _dosages(calls: tuple[np.ndarray, ...]) -> np.ndarray:
    """(samples, variants). A call has a row per sample: its alleles, then their phase."""
    dosages = np.empty((len(calls[0]), len(calls)), np.int8)
    ploidies = np.array([call.shape[1] - 1 for call in calls])
    for ploidy in np.unique(ploidies):
        which = np.flatnonzero(ploidies == ploidy)
        alleles = np.stack([calls[i] for i in which]).T[:-1]
        unknown = (alleles == _UNKNOWN).any(axis=0)
        dosages[:, which] = np.where(unknown, _UNKNOWN, (alleles > 0).sum(axis=0, dtype=np.int8))
    return dosages
