"""Imports run one way: a layer uses only those before it."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "dnm_spark"
WITHOUT_SPARK = """errors quiet timer paths lease outputs runfolder progress horovod_build som
    analysis estimator settings flags tables formats autoencoder model checkpoints records placing
    run row_order map_features comparison report export tracking demo"""
WITH_SPARK = "spark ml job stages uses pipeline cli __main__ __init__"
LAYERS = (WITHOUT_SPARK + " " + WITH_SPARK).split()


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", sorted(path.stem for path in PACKAGE.glob("[a-z]*")))
def test_a_layer_imports_only_lower_ones(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *(PACKAGE / layer).rglob("*.py")]
    names = {tuple(name.split(".")[:2]) for file in files for name in imported(file)}
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    assert {name[1] for name in names if name[0] == "dnm_spark"} <= {*allowed}
    libraries = {name[0] for name in names}
    assert "pyspark" not in libraries or layer in WITH_SPARK.split()
    assert not libraries & {"tensorflow", "keras"} or layer == "autoencoder"
