"""Stage 3: write latent/.

spark-submit jobs/encode.py INPUT --out RUN
"""

import sys

from dnm_spark.cli import main

if __name__ == "__main__":
    main(["stage", "encode", *sys.argv[1:]])
