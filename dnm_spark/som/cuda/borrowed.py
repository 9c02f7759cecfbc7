"""The CPU's own bounds, margins and fixed-point arithmetic, compiled for the GPU."""

from types import FunctionType, ModuleType
from typing import Any

from numba.cuda import libdevice

from dnm_spark.som import bounds as _bounds
from dnm_spark.som import margins as _margins
from dnm_spark.som import regions as _regions
from dnm_spark.som import sums as _sums
from dnm_spark.som.cuda import team
from dnm_spark.som.cuda.gpu import step


def _for_gpu(module: ModuleType, **replaced: object) -> Any:
    """A copy of `module` whose compiled functions are the GPU's and see the `replaced` names."""
    copy = ModuleType(module.__name__)
    names = vars(copy)
    names.update(vars(module))
    for name, value in vars(module).items():
        if hasattr(value, "py_func"):
            names[name] = step(FunctionType(value.py_func.__code__, names))
    names.update(replaced)
    return copy


_rounding = _for_gpu(_regions).rounding

bounds = _for_gpu(
    _bounds,
    load=team.load,
    spread=team.spread,
    splat=team.splat,
    larger=team.larger,
    root=team.root,
    squared_gap=team.squared_gap,
    rounding=_rounding,
    # CUDA fuses a * b + c and rounds once, which would settle near-ties unlike the CPU.
    product=libdevice.dmul_rn,
)
margins = _for_gpu(_margins, rounding=_rounding)
sums = _for_gpu(_sums, rint=libdevice.rint, nearest_whole=libdevice.llrint)
