"""The three experiments of Zheng and Hamel, through `dnm compare --paper`. Writes `dnm-paper/`."""

from benchmarks import inputs
from dnm_spark import pipeline
from dnm_spark.comparison.design import Design
from dnm_spark.report.comparison import tables
from dnm_spark.spark.runtime.session import own_session

EXPERIMENTS = {
    "dim064": ({}, Design(test_rows=410, paper=True)),
    "landsat": ({"latent": 4}, Design(split="split", test_rows=500, paper=True)),
    "digits": ({"image": "8x8"}, Design(test_rows=360, paper=True)),
}


def run() -> None:
    with own_session(None, None):
        for name, (settings, design) in EXPERIMENTS.items():
            trials = pipeline.compare(
                inputs.TABLES / f"{name}.parquet",
                f"dnm-paper/{name}",
                {"label": "label", "scale": "shared", **settings},
                design,
                pipeline.Options(overwrite=True, quiet=True),
            )
            print(f"\n### {name}\n\n{tables(trials)}", flush=True)
