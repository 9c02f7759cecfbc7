"""A finished run's settings, measures, learning curve and model, in MLflow."""

import importlib.util
import tempfile
from contextlib import nullcontext
from pathlib import Path

from dnm_spark.errors import DnmError
from dnm_spark.model import Model

_LONGEST_PARAMETER = 6000  # MLflow's limit


def check() -> None:
    if not importlib.util.find_spec("mlflow"):
        raise DnmError("Logging to MLflow needs `pip install mlflow`.")


def log(model: Model, folder: Path | None = None) -> None:
    """Into the active MLflow run, or a new one. `folder` is the run folder, for its report."""
    import mlflow
    from mlflow.entities import Metric

    metrics, settings = model.metrics, model.settings.model_dump(mode="json")
    figures = {name: x for name, x in metrics.items() if isinstance(x, int | float)}
    figures |= {f"seconds.{stage}": seconds for stage, seconds in metrics["seconds"].items()}
    active = mlflow.active_run()
    with nullcontext(active) if active else mlflow.start_run() as run:
        mlflow.log_params({name: str(x)[:_LONGEST_PARAMETER] for name, x in settings.items()})
        mlflow.log_metrics({name: float(figure) for name, figure in figures.items()})
        losses = enumerate(metrics.get("validation_losses", []), 1)
        curve = [Metric("validation_loss", loss, run.info.start_time, n) for n, loss in losses]
        mlflow.MlflowClient().log_batch(run.info.run_id, metrics=curve)
        with tempfile.TemporaryDirectory() as copy:
            model.save(Path(copy, "model"))
            if folder and (folder / "report.html").exists():
                Path(copy, "report.html").write_bytes((folder / "report.html").read_bytes())
            mlflow.log_artifacts(copy)
