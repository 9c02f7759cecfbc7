import os
import subprocess
import sys

import numpy as np
import pytest

from dnm_spark import SOM
from dnm_spark.errors import DnmError
from dnm_spark.som.devices import new_adder
from dnm_spark.som.rows import Rows
from dnm_spark.som.sums import FixedPoint

WITHOUT_A_GPU = """
import sys
from dnm_spark import SOM

X = [[0.0], [1.0], [2.0]]
SOM((2, 2), device="auto").fit(X).predict(X)
print([name for name in ("numba.cuda", "pyspark", "tensorflow") if name in sys.modules])
try:
    SOM((2, 2), device="cuda").fit(X)
except ValueError as error:
    print(type(error).__name__, error)
"""


def test_auto_loads_no_cuda_and_cuda_without_a_gpu_is_one_clear_line():
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0"}
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_A_GPU], env=hidden, text=True)
    loaded, refusal = output.splitlines()
    assert loaded == "[]"
    assert refusal.startswith("DnmError Device cuda cannot be used: ")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "one of cpu, cuda, auto, not 'gpu'"),
        ({"device": "cuda", "algorithm": "online"}, "online algorithm runs on the CPU"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(DnmError, match=message):
        SOM((2, 2), **options).fit([[0.0], [1.0]])


def test_an_adder_by_hand():
    fixed = FixedPoint(origin=np.zeros(1), unit=np.ones(1), weight_scale=4.0, columns=2)
    adder = new_adder(np.array([[[0.0], [10.0]]]), "euclidean", fixed, 1, "cpu")
    adder.add(Rows(np.array([[1.0], [9.0]])))
    adder.add(Rows(np.array([[2.0]]), weights=np.array([0.5])))
    np.testing.assert_array_equal(adder.sums(), [[4 + 4, 4 + 2], [36, 4]])
