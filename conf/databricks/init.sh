#!/bin/sh
# A cluster-scoped init script: installs dnm-spark and builds Horovod on each node.
# DNM_FILES is a folder with the wheel and requirements.txt. Set it in the cluster's environment.
set -eu
python=${DNM_PYTHON:-/databricks/python/bin/python}
"$python" -m pip install --quiet --requirement "$DNM_FILES/requirements.txt"
"$python" -m pip install --quiet --no-deps "$DNM_FILES"/dnm_spark-*.whl
"$python" -m dnm_spark install-horovod
