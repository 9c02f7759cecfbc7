"""The `dnm` command. Each subcommand imports what it needs, so that --help is quick."""

import atexit
import gc
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from dnm_spark.autoencoder import horovod_build
from dnm_spark.cli.flags import job_options, reading_options, setting_options, training_options
from dnm_spark.errors import DnmError, DnmWarning, without_secrets
from dnm_spark.settings import Settings, with_config

_input = click.argument("table", metavar="INPUT")
_parquet_out = click.option("--out", required=True, metavar="DIR", help="Parquet folder to write.")


def _split(given: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """Divide a command's flags into the settings and the job's `Options`."""
    flags = {name: given.pop(name, None) for name in [*Settings.model_fields, "config"]}
    settings = with_config({name: value for name, value in flags.items() if value is not None})

    from dnm_spark.pipeline import Options

    return settings, Options(**given)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="dnm-spark")
def dnm() -> None:
    """Deep neural maps: a table -> an autoencoder -> a self-organizing map, on Spark."""


@dnm.command()
@click.option("--out", metavar="RUN", help="Default: a new folder, dnm-demo.")
@job_options
def demo(out: str | Path | None, **given: Any) -> None:
    """Map 1,797 handwritten digits, on Spark and two Horovod ranks."""
    from dnm_spark import pipeline
    from dnm_spark.demo import SETTINGS, digits
    from dnm_spark.spark.runtime.session import is_embedded

    # On a job this short, the JVM's optimising compiler costs more than it saves.
    os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
    options, number = _split(given)[1], 1
    while out is None:
        free = Path("dnm-demo" if number == 1 else f"dnm-demo-{number}")
        out, number = free if options.overwrite or not free.exists() else None, number + 1
    settings: dict[str, Any] = dict(SETTINGS)
    if is_embedded(options.master, options.remote):  # so small a table would do without Spark
        options = replace(options, master="local[2]")
        settings["workers"] = 2 if horovod_build.horovod_installed() else 1
    _show(pipeline.fit(digits(), out, settings, options), out)


@dnm.command()
@_input
@click.option("--out", required=True, metavar="RUN", help="The run folder to write.")
@setting_options
@click.option(
    "--start-from", metavar="RUN", help="Train that run's map further, or grow it to --map."
)
@training_options
def fit(table: str, out: str, start_from: str | None, **given: Any) -> None:
    """Train a map of a table. INPUT is a file, a folder, a pattern, a URI or a catalog table."""
    from dnm_spark import pipeline

    _show(pipeline.fit(table, out, *_split(given), start_from), out)


@dnm.command()
@click.argument("name", type=click.Choice(["prepare", "autoencoder", "encode", "map", "results"]))
@click.argument("table", metavar="[INPUT]", required=False)
@click.option("--out", required=True, metavar="RUN", help="The run folder to add to.")
@setting_options
@training_options
def stage(name: str, table: str | None, out: str, **given: Any) -> None:
    """Run one stage of fit. The map stage goes on to the results.

    Those two need INPUT only for the profiles, markers and planes.
    """
    from dnm_spark import pipeline

    metrics = pipeline.run_stage(name, table, out, *_split(given))
    if name in ("map", "results"):
        _show(metrics, out)


@dnm.command()
@click.argument("run")
@_input
@_parquet_out
@reading_options
@job_options
def assign(run: str, table: str, out: str, **given: Any) -> None:
    """Place the rows of INPUT on the map in RUN."""
    from dnm_spark import pipeline

    reading, options = _split(given)
    counts = pipeline.assign(run, table, out, options, reading)
    unplaced = counts["unplaced_rows"]
    note = f"; {unplaced:,} have no neuron, and unplaced_reason says why" if unplaced else ""
    click.echo(f"Wrote {counts['rows']:,} rows to {out}{note}.")


@dnm.command()
@click.argument("run")
@click.option("--ids", metavar="a,b", help="The rows of RUN that are the queries.")
@click.option("--table", metavar="INPUT", help="New rows as the queries, instead.")
@click.option("--count", type=click.IntRange(1), default=20, metavar="N", help="Default: 20.")
@_parquet_out
@reading_options
@job_options
def similar(run: str, out: str, **given: Any) -> None:
    """Find the rows most like some others. They are RUN's nearest, exactly, in latent space."""
    from dnm_spark import pipeline

    asked = {name: given.pop(name) for name in ("ids", "table", "count")}
    reading, options = _split(given)
    counts = pipeline.similar(run, out, **asked, options=options, reading=reading)
    unplaced = counts["unplaced_queries"]
    note = f"; {unplaced:,} of them have no usable values, and got none" if unplaced else ""
    queries = "1 query" if counts["queries"] == 1 else f"{counts['queries']:,} queries"
    click.echo(f"Wrote {counts['rows']:,} rows for {queries} to {out}{note}.")


@dnm.command()
@_input
@click.option("--out", required=True, metavar="DIR", help="For trials.csv and the pictures.")
@click.option("--seeds", type=click.IntRange(1), default=5, metavar="N", help="Default: 5.")
@click.option("--split", metavar="COL", help="Column of train and test. Default: a random split.")
@click.option("--test-rows", type=click.IntRange(2), metavar="N", help="Default: a fifth.")
@click.option(
    "--paper", is_flag=True, help="Zheng and Hamel's protocol: best of 40 maps of test rows."
)
@setting_options
@job_options
def compare(table: str, out: str, **given: Any) -> None:
    """Compare the plain SOM with each deep map.

    The rows of INPUT are scored by their --label. Here --autoencoder and --map take lists; the
    defaults are every kind, and 20x25.
    """
    from dnm_spark import pipeline
    from dnm_spark.report.comparison import tables

    design = pipeline.Design(*map(given.pop, ("seeds", "split", "test_rows", "paper")))
    settings, options = _split(given)
    click.echo("\n" + tables(pipeline.compare(table, out, settings, design, options)))
    click.echo(f"\nEach trial is in {out}/trials.csv, and pictures are beside it.")


@dnm.command()
@click.argument("run")
@click.argument("reference")
@click.option("--column", required=True, metavar="COL", help="The reference's class or value.")
@click.option("--out", required=True, metavar="DIR", help="The folder to write.")
@click.option("--table", metavar="INPUT", help="Rows to look up. Default: the run's own.")
@click.option("--where", metavar="SQL", help="The rows that weights and distribution describe.")
@click.option(
    "--kind", type=click.Choice(["auto", "class", "value"]), default="auto", help="Of the column."
)
@click.option("--extrapolate", is_flag=True, help="Also predict where the reference has no rows.")
@reading_options
@job_options
def lookup(run: str, reference: str, column: str, out: str, **given: Any) -> None:
    """Give rows a class or a value. It comes from the REFERENCE rows near them on RUN's map."""
    from dnm_spark import pipeline

    asked = {name: given.pop(name) for name in ("table", "where", "kind", "extrapolate")}
    reading, options = _split(given)
    found = pipeline.lookup(run, reference, column, out, **asked, options=options, reading=reading)
    remedy = "" if asked["extrapolate"] else " They get a prediction only with --extrapolate."
    lines = {
        "rows": "Looked up a {kind} for {rows:,} rows among {reference_rows:,} reference rows.",
        "unusable_reference_rows": "{unusable_reference_rows:,} more lack a value or features.",
        "reference_condition": "{selected_reference_rows:,} of them meet {reference_condition}.",
        "uncovered_rows": "Of {selected_rows:,} placed and selected rows, {uncovered_rows:,} lie "
        "in {uncovered_regions:,} regions that the reference does not cover." + remedy,
    }
    click.echo("\n".join(line.format(**found) for count, line in lines.items() if found[count]))
    click.echo(f"The rows are in {out.rstrip('/')}/rows.")


@dnm.command()
@click.argument("run")
@_input
@_parquet_out
@click.option("--columns", default="", metavar="a,b,mag_*", help="Default: only count the rows.")
@click.option(
    "--by", type=click.Choice(["neuron", "cluster"]), default="neuron", help="Default: neuron."
)
@click.option("--per", metavar="COL", help="Also group by this column: a sample or a class.")
@reading_options
@job_options
def statistics(run: str, table: str, out: str, **given: Any) -> None:
    """Summarise columns per neuron or cluster. The rows of INPUT are placed on RUN's map."""
    from dnm_spark import pipeline

    asked = {name: given.pop(name) for name in ("columns", "by", "per")}
    reading, options = _split(given)
    pipeline.statistics(run, table, out, **asked, options=options, reading=reading)
    click.echo(f"Wrote {out}.")


@dnm.command()
@click.argument("run")
@_input
@click.option("--sample", required=True, metavar="COL", help="Names each row's sample.")
@click.option("--between", required=True, metavar="COL", help="The samples' two groups.")
@click.option("--out", required=True, metavar="DIR", help="The folder to write.")
@reading_options
@job_options
def contrast(run: str, table: str, out: str, sample: str, between: str, **given: Any) -> None:
    """Compare two groups of samples. Finds the parts of RUN's map that they fill differently."""
    from dnm_spark import pipeline

    reading, options = _split(given)
    found = pipeline.contrast(run, table, out, sample, between, options, reading)
    lines = {
        "rows": "Compared {second_samples:,} samples of {second} with {first_samples:,} of "
        "{first}, in {rows:,} rows.",
        "left_out_rows": "{left_out_rows:,} more rows have no sample, group or neuron.",
        "clusters": "{differing_clusters:,} of {clusters:,} clusters and {differing_regions:,} of "
        "{regions:,} regions differ, at a false discovery rate of 5%.",
    }
    click.echo("\n".join(line.format(**found) for count, line in lines.items() if found[count]))
    click.echo(f"The tests are in {out}.")


@dnm.command()
@_input
@_parquet_out
@click.option("--text", default="", metavar="a,b", help="Columns of a text file that stay text.")
@reading_options
@job_options
def convert(table: str, out: str, text: str, **given: Any) -> None:
    """Write INPUT, in any format, as a folder of Parquet."""
    from dnm_spark import pipeline

    reading, options = _split(given)
    click.echo(f"Wrote {pipeline.convert(table, out, reading, text, options):,} rows to {out}.")


@dnm.command()
@click.argument("results")
@click.option(
    "--out", required=True, metavar="FILE", help="A .parquet, .csv, .fits, .h5ad or .fcs."
)
@click.option("--table", metavar="INPUT", help="Join the results to this table's rows, by id.")
@click.option("--overwrite", is_flag=True, help="Replace FILE.")
@reading_options
def export(results: str, out: str, table: str | None, overwrite: bool, **given: Any) -> None:
    """Write results as one file. RESULTS is a run, or the folder of another command."""
    from dnm_spark.model.export import export as write
    from dnm_spark.progress.display import Reporter

    reading = {name: value for name, value in given.items() if value is not None}
    with Reporter().waiting("Exporting"):
        n_rows = write(results, out, table, overwrite, reading)
    click.echo(f"Wrote {n_rows:,} rows to {out}.")


@dnm.command()
@click.argument("run")
def report(run: str) -> None:
    """Draw the figures and report.html of RUN again."""
    from dnm_spark import pipeline

    click.echo(f"Open {pipeline.report(run)}")


@dnm.command()
def install_horovod() -> None:
    """Build Horovod, which --workers above 1 needs."""
    from dnm_spark.progress.display import Reporter

    click.echo("Compiling Horovod; this takes a few minutes.", err=True)
    with Reporter().stage("horovod"):
        horovod_build.install_horovod()
    click.echo("Horovod is installed.", err=True)


def _show(metrics: Mapping[str, Any], out: str | Path) -> None:
    from dnm_spark.report.summary import summary

    click.echo()
    for name, words in summary(metrics).items():
        click.echo(f"{name:19} {words}")
    top = str(out).rstrip("/")
    click.echo(f"\nOpen {top}/report.html to see the map. The rows are in {top}/assignments.")


def _show_warning(usual: Callable, message: Any, category: type, *place: Any) -> None:
    if category is DnmWarning:
        click.echo(f"dnm: warning: {without_secrets(str(message))}", err=True)
    else:
        usual(message, category, *place)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. A user's mistake ends it with one line and exit status 1."""
    logging.getLogger().addHandler(logging.NullHandler())  # py4j logs a trace before it raises
    warnings.showwarning = partial(_show_warning, warnings.showwarning)
    # We hand Spark Arrow batches, and never pandas frames.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    # Loading the libraries makes a million objects. Walking them again and again, and once more on
    # leaving, would take a fifth of a small job's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Schedulers stop a job with SIGTERM; leaving by an exception stops Spark and frees the output.
    with suppress(ValueError):  # a wheel task need not run in the main thread
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        dnm(arguments, prog_name="dnm", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except (click.ClickException, DnmError, OSError) as error:
        words = error.format_message() if isinstance(error, click.ClickException) else str(error)
        sys.exit("dnm: " + without_secrets(" ".join(words.split())))
    except click.Abort:
        sys.exit(130)
