"""Deep neural maps for tables too large for one machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dnm_spark.estimator import SOM
    from dnm_spark.map_features import MapEnsemble, MapFeatures
    from dnm_spark.model.run import Run

__all__ = ["SOM", "MapEnsemble", "MapFeatures", "Run"]

_MODULES = {
    "SOM": "estimator",
    "MapEnsemble": "map_features",
    "MapFeatures": "map_features",
    "Run": "model.run",
}


def __getattr__(name: str) -> Any:
    # Imported on first use: Spark's workers and `dnm --help` have no need of scikit-learn.
    if name in _MODULES:
        return getattr(import_module(f"dnm_spark.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
