"""`dnm compare`: the plain map against each deep one, on a labelled table."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from dnm_spark.comparison.design import Design
from dnm_spark.pipeline.job import Options, started
from dnm_spark.spark.io.inputs import Input
from dnm_spark.storage.outputs import COMPARISON
from dnm_spark.storage.relay import watching


def compare(
    table: Input,
    out: str | Path,
    settings: Mapping[str, Any],
    design: Design = Design(),
    options: Options = Options(),
) -> pd.DataFrame:
    """Train and score a map behind each of several autoencoders, and behind none.

    Parameters
    ----------
    table : str, Path or DataFrame
        As for `fit`.
    out : str or Path
        The folder for `trials.csv` and the pictures.
    settings : dict
        As for `fit`, but `label` is needed, and `autoencoder` and `map` may be lists.
    design : Design
        The number of seeds, and how the rows are split.
    options : Options

    Returns
    -------
    pandas.DataFrame
        A row per trial, as in `trials.csv`.
    """
    from dnm_spark.report.comparison import write_comparison
    from dnm_spark.spark.stages.compare import draw_sample, run_trials  # loads scikit-learn

    trials = design.trials(settings)
    first = trials[0][0]
    with started([table], out, COMPARISON.parts, options, needs_spark=True) as job:
        with job.reporter.stage("prepare") as advance:
            read = job.filtered(job.table(table, first.reading), first)
            sample, n_rows = draw_sample(read, first, design.split)
            advance(1, 1, f"{len(sample.classes):,} of {n_rows:,} rows")
        design.divide(sample, first.seed)  # refuses too few rows
        with job.reporter.stage("trials") as advance:
            done, progress = itertools.count(1), job.scratch()

            def on_line(_: str) -> None:
                advance(count := next(done), len(trials), f"{count} of {len(trials)}")

            with watching(progress, on_line):
                outcomes = run_trials(job.spark, sample, design, trials, progress)
        return write_comparison(outcomes, sample.names, job.work.new)
