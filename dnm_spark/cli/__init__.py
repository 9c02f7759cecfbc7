"""The `dnm` command."""

from dnm_spark.cli.commands import dnm, main

__all__ = ["dnm", "main"]
