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

_ABOUT = {"variant": pa.string(), "chrom": pa.string(), "pos": pa.int64(), "rsid": pa.string()}
_UNKNOWN_TYPE = 3  # cyvcf2's
_UNKNOWN = -1  # an allele; below it, the padding of a sample with fewer


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    cyvcf2.cyvcf2.set_htslib_log_level(0)
    with on_disk(path) as name:
        variants = cyvcf2.VCF(name, gts012=True, strict_gt=True)
        samples = variants.samples
        if not samples:
            raise DnmError("It has no samples.")
        size = max(request.table_bytes // (6 * len(samples) + 200), 1)
        while records := [_record(variant) for variant in islice(variants, size)]:
            *about, calls = zip(*records, strict=True)
            dosages = np.stack(calls).T.copy()
            columns = [pa.array(x, kind) for x, kind in zip(about, _ABOUT.values(), strict=True)]
            columns += [pa.array(x, mask=x == _UNKNOWN) for x in dosages]
            yield pa.table(columns, names=[*_ABOUT, *samples], metadata=noted(_ABOUT))


def _record(variant: Any) -> tuple:
    name = f"{variant.CHROM}:{variant.POS}:{variant.REF}:{','.join(variant.ALT)}"
    if "GT" not in variant.FORMAT:
        raise DnmError(f"Variant {name} has no genotypes (GT), or its line is cut short.")
    return name, variant.CHROM, variant.POS, variant.ID, _dosages(variant)


def _dosages(variant: Any) -> np.ndarray:
    """A haploid call counts twice, as in PLINK."""
    if len(variant.ALT) == 1 and variant.ploidy == 2:  # nearly all, and far quicker
        types = variant.gt_types.astype(np.int8)
        types[types == _UNKNOWN_TYPE] = _UNKNOWN
        return types
    alleles = variant.genotype.array()[:, :-1]  # the last is the phase
    dosages = (alleles > 0).sum(axis=1) << ((alleles >= 0).sum(axis=1) == 1)
    return np.where((alleles == _UNKNOWN).any(axis=1), _UNKNOWN, dosages).astype(np.int8)
