"""A finished run's settings, measures, learning curve and model, in MLflow."""

import importlib.util
import tempfile
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from dnm_spark.errors import DnmError, DnmWarning, without_secrets
from dnm_spark.model.trained import Model

_LONGEST_PARAMETER = 6000  # MLflow's limit


def check() -> None:
    """Refuse to start a fit that is to be logged if MLflow is not installed."""
    if not importlib.util.find_spec("mlflow"):
        raise DnmError("Logging to MLflow needs `pip install mlflow`.")


def log(model: Model, folder: Path | None = None) -> None:
    """Log to MLflow, or warn that this failed. `folder` is the run folder, for its report."""
    try:
        _log(model, folder)
    except Exception as error:  # each store has its own, and none is worth the trained model
        cause = without_secrets(" ".join(str(error).split()))[:400] or type(error).__name__
        warnings.warn(f"The model is trained, but not logged to MLflow: {cause}", DnmWarning, 2)


def _log(model: Model, folder: Path | None) -> None:
    import mlflow
    from mlflow.entities import Metric

    metrics, settings = model.metrics, model.settings.model_dump(mode="json")
    figures = {name: x for name, x in metrics.items() if isinstance(x, int | float)}
    figures |= {f"seconds.{stage}": seconds for stage, seconds in metrics["seconds"].items()}
    params = {name: str(x)[:_LONGEST_PARAMETER] for name, x in settings.items()}
    active: Any = mlflow.active_run()
    is_free = active and not _is_taken(mlflow.get_run(active.info.run_id).data.params, params)
    with nullcontext(active) if is_free else mlflow.start_run(nested=bool(active)) as run:
        mlflow.log_params(params)
        mlflow.log_metrics({name: float(figure) for name, figure in figures.items()})
        losses = enumerate(metrics.get("validation_losses", []), 1)
        curve = [Metric("validation_loss", loss, run.info.start_time, n) for n, loss in losses]
        mlflow.MlflowClient().log_batch(run.info.run_id, metrics=curve)
        with tempfile.TemporaryDirectory() as copy:
            model.save(Path(copy, "model"))
            if folder and (folder / "report.html").exists():
                Path(copy, "report.html").write_bytes((folder / "report.html").read_bytes())
            mlflow.log_artifacts(copy)


def _is_taken(logged: dict[str, str], params: dict[str, str]) -> bool:
    """Whether a run holds an earlier fit, or one of these names with a value that cannot change."""
    return params.keys() <= logged.keys() or any(logged.get(n, x) != x for n, x in params.items())
