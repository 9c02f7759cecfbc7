"""Genotypes as dosages: the number of a sample's alleles that differ from the reference."""

import gzip
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import cyvcf2
import numpy as np
import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.formats.genotypes import dosage_table, variant_name, variants_at_once
from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import is_packed, on_disk, opened

_UNKNOWN_TYPE = 3  # cyvcf2's
_UNKNOWN = -1  # an allele; below it, the padding of a sample with fewer
_BGZF_BLOCK_BYTES = 1 << 16  # at most
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    cyvcf2.cyvcf2.set_htslib_log_level(0)
    with _for_htslib(path) as name:
        _check_whole(name)
        variants = cyvcf2.VCF(name, gts012=True, strict_gt=True)
        samples = variants.samples
        if not samples:
            raise DnmError("It has no samples.")
        size = variants_at_once(len(samples), request)
        while records := [_record(variant) for variant in islice(variants, size)]:
            about, calls = zip(*records, strict=True)
            yield dosage_table(about, np.stack(calls), samples)


@contextmanager
def _for_htslib(path: Path) -> Iterator[str]:
    """A local file, unpacked unless it is gzipped, which is all that htslib unpacks."""
    if not is_packed(path) or path.suffix.lower().endswith("gz"):
        with on_disk(path) as name:
            yield name
        return
    with tempfile.NamedTemporaryFile(suffix=path.stem) as copy, opened(path) as file:
        shutil.copyfileobj(file, copy)
        copy.flush()
        yield copy.name


def _check_whole(name: str) -> None:
    """Refuse a file that is cut between two blocks or in its last call, as htslib does not."""
    with open(name, "rb") as file:
        start = file.read(14)
        file.seek(max(file.seek(0, os.SEEK_END) - 2 * _BGZF_BLOCK_BYTES, 0))
        end = file.read()
    is_gzip = start.startswith(_BGZF_END[:2])
    if is_gzip and start[12:] == b"BC":
        if not end.endswith(_BGZF_END):
            raise DnmError("It is cut short: it lacks the empty block that ends a BGZF file.")
        end = gzip.decompress(end[end.find(_BGZF_END[:16]) :])
    with (gzip.open if is_gzip else open)(name, "rb") as text:
        is_text = text.read(2) == b"##"
        while is_gzip and start[12:] != b"BC" and (block := text.read(1 << 20)):
            end = block
    if is_text and end[-1:] not in (b"\n", b""):
        raise DnmError("It may be cut short: its last line has no line ending.")


def _record(variant: Any) -> tuple:
    name = variant_name(variant.CHROM, variant.POS, variant.REF, variant.ALT)
    fields = variant.FORMAT
    if "GT" not in fields and "DS" not in fields:
        raise DnmError(
            f"Variant {name} has no genotypes (GT) or dosages (DS), or its line is cut short."
        )
    dosages = _dosages(variant) if "GT" in fields else _imputed(variant)
    return (name, variant.CHROM, variant.POS, variant.ID), dosages


def _imputed(variant: Any) -> np.ndarray:
    """Add up each sample's dosages in DS, which has one for each alternative allele."""
    dosages = variant.format("DS").astype(np.float32)  # text, if the header does not declare it
    total = dosages.sum(axis=1)
    return np.where(total >= 0, total, _UNKNOWN)


def _dosages(variant: Any) -> np.ndarray:
    """Count each sample's non-reference alleles in GT. A haploid call counts twice, as in PLINK."""
    if len(variant.ALT) == 1 and variant.ploidy == 2:  # nearly all, and far quicker
        types = variant.gt_types.astype(np.int8)
        types[types == _UNKNOWN_TYPE] = _UNKNOWN
        return types
    alleles = variant.genotype.array()[:, :-1]  # the last is the phase
    dosages = (alleles > 0).sum(axis=1) << ((alleles >= 0).sum(axis=1) == 1)
    return np.where((alleles == _UNKNOWN).any(axis=1), _UNKNOWN, dosages).astype(np.int8)
