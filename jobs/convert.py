"""Any format as Parquet, with the flags of `dnm convert`.

spark-submit jobs/convert.py INPUT --out DIR
"""

import sys

from dnm_spark.cli import main

if __name__ == "__main__":
    main(["convert", *sys.argv[1:]])
