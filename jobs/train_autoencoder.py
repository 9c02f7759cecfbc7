"""Stage 2: train the autoencoder.

spark-submit jobs/train_autoencoder.py INPUT --out RUN --workers N
"""

import sys

from dnm_spark.cli import main

if __name__ == "__main__":
    main(["stage", "autoencoder", *sys.argv[1:]])
