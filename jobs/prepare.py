"""Stage 1: choose the columns and learn their scaling.

spark-submit jobs/prepare.py INPUT --out RUN
"""

import sys

from dnm_spark.cli import main

if __name__ == "__main__":
    main(["stage", "prepare", *sys.argv[1:]])
