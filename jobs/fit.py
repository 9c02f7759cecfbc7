"""The whole job, with the flags of `dnm fit`.

spark-submit jobs/fit.py INPUT --out RUN
"""

import sys

from dnm_spark.cli import main

if __name__ == "__main__":
    main(["fit", *sys.argv[1:]])
