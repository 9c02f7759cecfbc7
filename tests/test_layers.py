"""The package's shape: imports run one way, and one name means one thing."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "dnm_spark"
WITHOUT_SPARK = """errors progress storage som analysis estimator map_features settings tables
    formats autoencoder model comparison report demo"""
WITH_SPARK = "spark pipeline ml cli __main__ __init__"
LAYERS = (WITHOUT_SPARK + " " + WITH_SPARK).split()
SPARK_LAYERS = ["runtime", "io", "stages"]
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported(path):
    """Every name that a file imports, within functions too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    "layer", sorted(path.stem for path in PACKAGE.glob("[a-z]*") if path.name != "presets")
)
def test_a_layer_imports_only_lower_ones(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *(PACKAGE / layer).rglob("*.py")]
    names = {tuple(name.split(".")[:2]) for file in files for name in imported(file)}
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    assert {name[1] for name in names if name[0] == "dnm_spark"} <= {*allowed}
    libraries = {name[0] for name in names}
    assert "pyspark" not in libraries or layer in WITH_SPARK.split()
    assert not libraries & {"tensorflow", "keras"} or layer == "autoencoder"


@pytest.mark.parametrize("layer", SPARK_LAYERS)
def test_sparks_layers_import_only_lower_ones(layer):
    names = {name for file in (PACKAGE / "spark" / layer).glob("*.py") for name in imported(file)}
    used = {name.split(".")[2] for name in names if name.startswith("dnm_spark.spark.")}
    assert used <= {*SPARK_LAYERS[: SPARK_LAYERS.index(layer) + 1]}


def test_no_modules_import_each_other_in_a_cycle():
    def module_of(name):
        return name if name in MODULES else name.rpartition(".")[0]

    graph = {name: {*map(module_of, imported(path))} for name, path in MODULES.items()}
    order = TopologicalSorter(graph).static_order()  # its CycleError names the modules
    assert {*order} >= MODULES.keys()


def test_the_top_of_the_package_has_few_modules():
    assert len(list(PACKAGE.glob("*.py"))) <= 10


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name
        for path in MODULES.values()
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef)
    )
    # That one step exists for arrays and for DataFrames.
    assert [name for name, count in names.items() if count > 1] == ["MapFeatures"]
