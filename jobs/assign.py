"""Place new rows on a trained map.

spark-submit jobs/assign.py RUN INPUT --out DIR
"""

import sys

from dnm_spark.cli import main

if __name__ == "__main__":
    main(["assign", *sys.argv[1:]])
