"""A plain map of four million neurons on a hundred million rows. Needs 20 GB of scratch disk."""

from benchmarks.whole_job import submit


def run() -> None:
    submit(100_000_000, 12, "--map", "2000x2000", "--autoencoder", "none")
