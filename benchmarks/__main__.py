"""Runs benchmarks one after another, and prints their tables as Markdown."""

import importlib
import platform

import click

from dnm_spark.som.compiled import all_cores

USUAL = ["first_call", "training", "other_inputs", "million", "predict", "scaling", "on_spark"]
USUAL += ["online", "networks", "ranks"]
LONG = ["whole_job", "hundred_million", "paper", "held_out", "clusters", "resolution"]
LONG += ["classifiers", "redshifts", "pictures", "formats", "atlases", "assign", "gpu"]
LONG += ["options", "features", "interfaces", "outliers", "similar", "whole_tasks"]
LONG += ["genomics"]


@click.command(help=f"Without NAMES, runs {', '.join(USUAL)}.")
@click.argument("names", nargs=-1, type=click.Choice(USUAL + LONG))
def main(names: tuple[str, ...]) -> None:
    print(f"{all_cores()} threads, {platform.machine()}, Python {platform.python_version()}")
    for name in names or USUAL:
        importlib.import_module(f"benchmarks.{name}").run()


if __name__ == "__main__":
    main()
