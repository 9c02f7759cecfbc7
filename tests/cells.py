"""Simulated counts and genotypes, and the files that hold them."""

import anndata
import numpy as np
import pandas as pd
from scipy import sparse


def experiment(n_cells=600, n_genes=150, seed=0):
    """Three kinds of cell in six samples from two sites. Treated samples have more of kind 0."""
    genes, cells = np.random.default_rng(0), np.random.default_rng(seed + 1)
    programmes = genes.lognormal(0, 0.5, n_genes) * 12.0 ** (genes.random((3, n_genes)) < 0.12)
    by_site = genes.lognormal(0, 0.7, (2, n_genes))
    sample = np.arange(n_cells) % 6
    kind = np.where(
        cells.random(n_cells) < 0.1 + 0.4 * (sample >= 3), 0, cells.integers(1, 3, n_cells)
    )
    rates = programmes[kind] * by_site[sample % 2]
    counts = cells.poisson(
        rates / rates.sum(1, keepdims=True) * cells.uniform(150, 400, (n_cells, 1))
    )
    obs = pd.DataFrame(
        {
            "kind": kind,
            "sample": [f"s{n}" for n in sample],
            "site": np.array(["a", "b"])[sample % 2],
        },
        [f"cell{n}" for n in range(n_cells)],
    )
    names = ["MT-CO1", "MT-ND1", *(f"GENE{n}" for n in range(2, n_genes))]
    var = pd.DataFrame({"gene_ids": [f"ENSG{n:011}" for n in range(n_genes)]}, names)
    return anndata.AnnData(sparse.csr_matrix(counts.astype(np.float32)), obs, var)


def dosages(n_people=90, n_variants=600, seed=0):
    """Three populations. The first variant never varies, and some calls are missing."""
    random, population = np.random.default_rng(seed), np.arange(n_people) % 3
    calls = random.binomial(2, random.uniform(0.05, 0.95, (3, n_variants))[population]).astype("f4")
    calls[:, 0] = 0
    calls[random.random(calls.shape) < 0.02] = np.nan
    return calls, population


def write_genotypes(path, calls, first=0):
    """As .bed, .pgen or .vcf, by the name. Variant i is at position `first` + i + 1."""
    people, places = [f"p{n}" for n in range(len(calls))], first + 1 + np.arange(calls.shape[1])
    if path.suffix == ".bed":
        import bed_reader

        about = {"iid": people, "chromosome": ["1"] * len(places), "bp_position": places}
        about |= {"allele_1": ["G"] * len(places), "allele_2": ["A"] * len(places)}
        bed_reader.to_bed(path, calls.copy(), about)
        return path
    lines = [f"1\t{place}\trs{place}\tA\tG" for place in places]
    if path.suffix == ".pgen":
        import pgenlib

        with pgenlib.PgenWriter(bytes(path), len(calls), len(places), False) as writer:
            writer.append_biallelic_batch(np.nan_to_num(calls.T, nan=-9).astype("i1", "C"))
        path.with_suffix(".psam").write_text("#IID\tSEX\n" + "".join(f"{x}\t2\n" for x in people))
        path.with_suffix(".pvar").write_text("\n".join(["#CHROM\tPOS\tID\tREF\tALT", *lines, ""]))
        return path
    texts = np.array(["0/0", "0/1", "1/1", "./."])[np.nan_to_num(calls.T, nan=3).astype(int)]
    head = ["##fileformat=VCFv4.2", '##FORMAT=<ID=GT,Number=1,Type=String,Description="">']
    head += [
        "##contig=<ID=1>",
        "\t".join(["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT".replace(" ", "\t"), *people]),
    ]
    rows = [
        "\t".join([line, ".", ".", ".", "GT", *own]) for line, own in zip(lines, texts, strict=True)
    ]
    path.write_text("\n".join([*head, *rows, ""]))
    return path
