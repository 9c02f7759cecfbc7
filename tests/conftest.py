import os
from pathlib import Path

import hypothesis
import numpy as np
import pandas as pd
import pytest

from dnm_spark.spark.runtime.cleanup import spark_work
from tests import sessions

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")

# On jobs this short, the JVM's optimising compiler costs more than it saves.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")

REAL_TABLES = Path(__file__).resolve().parents[2] / "shared" / "data"
CASES = Path(__file__).resolve().parent / "fixtures" / "cases"
FORMAT_1 = Path(__file__).resolve().parent / "fixtures" / "format1"
#: The files of `pytest --quick`. It leaves out those of their tests that take the `spark` fixture.
QUICK = [
    *(f"tests/{folder}/*" for folder in ("analysis", "formats", "progress", "tables")),
    "tests/som/test_lattice.py",
    "tests/som/test_training.py",
    "tests/storage/test_runfolder.py",
    "tests/test_layers.py",
]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def real_tables():
    if not REAL_TABLES.is_dir():
        pytest.skip("the real tables are not in ../shared/data")
    return REAL_TABLES


@pytest.fixture(params=[f"{n}_{v}" for n in ("dim064", "landsat", "digits") for v in ("v4", "v7")])
def popsom(request, real_tables):
    """A 20x25 map that popsom trained, with its rows and R's measures of it."""
    return np.load(real_tables / "popsom_reference" / f"{request.param}.npz")


def pytest_addoption(parser):
    parser.addoption("--spark", choices=sessions.MODES, default="local", help="the kind of session")
    parser.addoption("--quick", action="store_true", help="a minute's tests that need no Spark")


def pytest_ignore_collect(collection_path, config):
    if config.getoption("--quick") and collection_path.is_file():
        return not any(map(collection_path.match, QUICK)) or None
    return None


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        items[:] = [item for item in items if "spark" not in item.fixturenames]


@pytest.fixture(scope="session")
def spark(request):
    with sessions.started(request.config.getoption("--spark")) as session:
        session.conf.set("spark.sql.shuffle.partitions", "2")
        session.conf.set("spark.sql.ansi.enabled", "true")
        yield session


@pytest.fixture
def work(spark):
    """The session, with what a job keeps freed afterwards."""
    with spark_work():
        yield spark


@pytest.fixture(scope="session")
def blobs():
    """Three classes in four features, sorted by class, under awkward column names."""
    rng, kind = np.random.default_rng(1), np.repeat(np.arange(3), 400)
    values = (8 * np.eye(4)[kind] + rng.normal(size=(1200, 4))) * [1, 100, 0.01, 1] + [0, 0, 0, 6e4]
    frame = pd.DataFrame(values, columns=["mag.g", "mag/r", "mag i", "flux`z"])
    frame.insert(0, "object id", 2**62 + np.arange(1200))
    return frame.assign(**{"class": np.array(["star", "<b>galaxy</b>", "$qso_$"])[kind]})
