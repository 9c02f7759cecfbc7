"""Deep neural maps for tables too large for one machine."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dnm_spark.som.estimator import SOM

__all__ = ["SOM"]


def __getattr__(name: str) -> Any:
    # Imported on first use: Spark's workers and `dnm --help` have no need of scikit-learn.
    if name == "SOM":
        from dnm_spark.som.estimator import SOM

        return SOM
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
