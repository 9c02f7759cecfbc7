"""PLINK's genotypes, as dosages of the alternative allele: .bed files, and PLINK 2's .pgen."""

import io
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from dnm_spark.errors import DnmError
from dnm_spark.formats.genotypes import dosage_table, variant_name, variants_at_once
from dnm_spark.formats.request import Request
from dnm_spark.formats.streams import on_disk

_FAM = ["FID", "IID", "PAT", "MAT", "SEX", "PHENO1"]
_RENAMED = {"FID": "family", "SEX": "sex", "PHENO1": "phenotype"}


def read(path: Path, request: Request) -> Iterator[pa.Table]:
    with ExitStack() as stack:

        def beside(*endings: str) -> str:
            for other in map(path.with_suffix, endings):
                if other.exists():
                    return stack.enter_context(on_disk(other))
            raise DnmError(f"There is no {path.with_suffix(endings[0]).name} beside it.")

        is_bed = path.suffix.lower() != ".pgen"
        samples, about = _samples(beside(".fam") if is_bed else beside(".psam", ".fam"))
        variants = beside(".bim") if is_bed else beside(".pvar", ".pvar.zst", ".bim")
        files = stack.enter_context(on_disk(path)), variants
        size = variants_at_once(len(samples), request)
        for own, dosages in (_bed if is_bed else _pgen)(*files, len(samples), size):
            yield dosage_table(own, dosages, samples, about)


def _samples(file: str) -> tuple[list[str], dict[str, list]]:
    """The samples' names, and the other columns that say something of them."""
    lines = [line for line in Path(file).read_text("utf-8-sig").splitlines() if line[:2] != "##"]
    text = "\n".join(lines).strip()
    header = None if text.startswith("#") else _FAM
    frame = pd.read_csv(
        io.StringIO(text.lstrip("#")), sep=r"\s+", names=header, dtype=str, keep_default_na=False
    )
    names = frame.pop("IID")
    if not names.is_unique and "FID" in frame:
        names = frame.FID + "_" + names
    if not names.is_unique:
        raise DnmError(f"It lists the sample '{names[names.duplicated()].iloc[0]}' twice.")
    frame = frame.drop(columns=["PAT", "MAT"], errors="ignore").rename(columns=_RENAMED)
    unknown = "0", "-9", "NA"
    telling = {n: x for n, x in frame.items() if not x.isin(unknown).all()}
    about = {n: [None if v in unknown[1:] else v for v in x] for n, x in telling.items()}
    return names.tolist(), about


def _bed(calls: str, variants: str, n_samples: int, size: int) -> Iterator[tuple[list, np.ndarray]]:
    import bed_reader

    # The library's own reader of these takes only tabs, and PLINK takes spaces too.
    bim = pd.read_csv(variants, sep=r"\s+", header=None, dtype=str, keep_default_na=False)
    bed = bed_reader.open_bed(calls, n_samples, len(bim), num_threads=1)
    for first in range(0, len(bim), size):
        rows = bim[first : first + size].itertuples(index=False)
        own = [
            (variant_name(c, int(at), ref, [alt]), c, int(at), id_)
            for c, id_, *_, at, alt, ref in rows
        ]
        yield own, bed.read(np.s_[:, first : first + len(own)], "int8").T


def _pgen(
    calls: str, variants: str, n_samples: int, size: int
) -> Iterator[tuple[list, np.ndarray]]:
    import pgenlib

    def described(i: int) -> tuple:
        chrom, at = pvar.get_variant_chrom(i).decode(), pvar.get_variant_pos(i)
        ref, *alts = (pvar.get_allele_code(i, j).decode() for j in range(pvar.get_allele_ct(i)))
        return variant_name(chrom, at, ref, alts), chrom, at, pvar.get_variant_id(i).decode()

    with (
        pgenlib.PvarReader(variants.encode()) as pvar,
        pgenlib.PgenReader(calls.encode(), n_samples, pvar=pvar) as pgen,
    ):
        has_dosages = pvar.get_max_allele_ct() == 2  # the library reads only calls of more alleles
        for first in range(0, pvar.get_variant_ct(), size):
            past = min(first + size, pvar.get_variant_ct())
            own = np.empty((past - first, n_samples), np.float32 if has_dosages else np.int8)
            (pgen.read_dosages_range if has_dosages else pgen.read_range)(first, past, own, 0)
            yield list(map(described, range(first, past))), np.where(own < 0, own, 2 - own)
