"""Any command of `dnm`.

spark-submit jobs/dnm.py lookup RUN REFERENCE --column COL --out DIR
"""

from dnm_spark.cli import main

if __name__ == "__main__":
    main()
