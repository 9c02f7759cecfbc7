"""Stage 4: train the map on latent/, and write assignments, metrics and the report.

spark-submit jobs/train_map.py --out RUN --map ROWSxCOLS
"""

import sys

from dnm_spark.cli import main

if __name__ == "__main__":
    main(["stage", "map", *sys.argv[1:]])
