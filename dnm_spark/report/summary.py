"""A run's metrics in plain words."""

from collections.abc import Mapping, Sequence
from typing import Any

_COUNTED = {"Codes for missing": "missing_value_codes", "Extremes drawn in": "extreme_values"}


def summary(metrics: Mapping[str, Any]) -> dict[str, str]:
    """Describe a run's metrics, as a line of text under each heading."""
    rows, cols = metrics["map"]
    lines = {
        "Rows": f"{metrics['rows']:,}, with {metrics['features']:,} features",
        "Map": f"{rows}x{cols} neurons in {metrics['latent']:,} dimensions",
        "Clusters": f"{metrics['n_clusters']:,}",
        "Quantization error": f"{metrics['quantization_error']:.4g} "
        "(mean distance from a row to its neuron)",
        "Topographic error": f"{metrics['topographic_error']:.3f} "
        "(share of rows whose two nearest neurons do not touch)",
        "Convergence": f"{metrics['convergence']:.3f} "
        "(1 if the map is in order and its neurons are spread like the rows)",
    }
    if "homogeneity" in metrics:
        lines["Homogeneity"] = (
            f"{metrics['homogeneity']:.3f} (share of rows with their cluster's commonest label)"
        )
    if steps := metrics.get("preparation"):
        lines["Preparation"] = "; ".join(steps)
    if metrics["missing_values"]:
        lines["Missing values"] = f"{metrics['missing_values']:,}"
    for name, key in _COUNTED.items():
        if counts := sorted(metrics[key].items(), key=lambda item: -item[1]):
            lines[name] = _some([f"{column} ({count:,})" for column, count in counts])
    if left_out := metrics["left_out_columns"]:
        lines["Left out"] = _some([f"{column} ({why})" for column, why in left_out.items()])
    if filtered := metrics.get("filtered_rows"):
        lines["Filtered rows"] = f"{filtered:,} more fail --where (unplaced_reason says how)"
    if metrics["unplaced_rows"]:
        lines["Unplaced rows"] = (
            f"{metrics['unplaced_rows']:,} (their neuron is null, and unplaced_reason says why)"
        )
    if metrics["empty_features"]:
        lines["Left out as empty"] = _some(metrics["empty_features"])
    if metrics["unused_columns"]:
        lines["Columns not used"] = _some(metrics["unused_columns"])
    lines["Columns carried"] = ", ".join(
        f"{name} ({part})" for part, name in metrics["carried_columns"].items()
    )
    return lines


def _some(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (
        f" and {len(names) - most:,} more" if len(names) > most else ""
    )
