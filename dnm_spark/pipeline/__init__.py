"""Whole jobs, as the command line runs them: cheap checks, then Spark, then publishing.

In a notebook they use the active Spark session and leave it as it is. A table may be a path, a
URI, a catalog table's name, or a DataFrame of Spark's or pandas'.
"""

from dnm_spark.comparison.design import Design
from dnm_spark.model.export import export
from dnm_spark.pipeline.assigning import assign
from dnm_spark.pipeline.comparing import compare
from dnm_spark.pipeline.contrasting import contrast
from dnm_spark.pipeline.converting import convert
from dnm_spark.pipeline.fitting import fit, report, run_stage
from dnm_spark.pipeline.job import Options
from dnm_spark.pipeline.lookups import lookup
from dnm_spark.pipeline.searching import similar
from dnm_spark.pipeline.summarising import statistics
from dnm_spark.spark.runtime.session import session

__all__ = [
    "Design",
    "Options",
    "assign",
    "compare",
    "contrast",
    "convert",
    "export",
    "fit",
    "lookup",
    "report",
    "run_stage",
    "session",
    "similar",
    "statistics",
]
