"""`SOM(device="cuda")` against fastersom on the same GPU, from arrays on the host."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.measure import figure, table, timed
from dnm_spark import SOM
from dnm_spark.errors import DnmError
from dnm_spark.som.compiled import all_cores
from dnm_spark.som.devices import check_device

ROWS, FEATURES, SIDES = 4_000_000, (12, 32), (100, 300, 1000)
LARGEST = 100_000_000, 12, 2000  # rows, features, side


def run() -> None:
    try:
        check_device("cuda")
    except DnmError as error:
        raise SystemExit(str(error)) from error
    import torch

    if not torch.cuda.is_available():
        raise SystemExit("fastersom needs a build of PyTorch with CUDA.")
    rates = {name: _matrix_rate(tf32) for name, tf32 in (("float32", False), ("TF32", True))}
    print(f"{torch.cuda.get_device_name()}, {all_cores()} threads on the host")
    print(", ".join(f"{name} matrices {rate / 1e12:.0f} TFLOP/s" for name, rate in rates.items()))

    row = table(
        "On a GPU: ten epochs from one start, and the labels; transfers included, compiling not",
        *("Rows", "Features", "Map", "Library", "Seconds", "Our lead", "Quantization"),
    )
    for n_features in FEATURES:
        X = rows(ROWS, n_features)
        for side in SIDES:
            _compare(partial(row, ROWS, n_features, f"{side}x{side}"), X, side, rates)
    n_rows, n_features, side = LARGEST
    report = partial(row, n_rows, n_features, f"{side}x{side}")
    _compare(report, rows(n_rows, n_features), side, rates, with_peer=False)


def rows(n_rows: int, n_features: int) -> np.ndarray:
    """Overlapping clusters whose variance falls as 1 / feature, much as principal components' does.

    Made up, so that a machine with a GPU needs neither a data set nor Spark.
    """
    random = np.random.default_rng(0)
    centres = random.normal(0, 2, (64, n_features)).astype(np.float32)
    X = random.standard_normal((n_rows, n_features), np.float32)
    X += centres[random.integers(len(centres), size=n_rows)]
    X /= np.sqrt(np.arange(1, n_features + 1, dtype=np.float32))
    return X


def _compare(
    report: Callable[..., None],
    X: np.ndarray,
    side: int,
    rates: dict[str, float],
    with_peer: bool = True,
) -> None:
    sigmas = peers.widths(side)
    start = X[np.random.default_rng(0).choice(len(X), side**2, replace=False)]
    start, few = start.reshape(side, side, -1), X[:10_000]

    def error(codebook: np.ndarray) -> str:
        judge = SOM(init=codebook, sigma=[], device="cuda").fit(few)
        return f"{judge.quantization_error(X):.4f}"

    same = SOM(init=start, sigma=sigmas, device="cuda")
    SOM(init=start, sigma=sigmas[-1:], device="cuda").fit(few)  # compiles
    SOM((20, 20), device="cuda").fit(few)
    ours, som = timed(lambda: same.fit(X), spend=10, most=3)
    report("SOM, same start and widths", figure(ours), "", error(som.codebook_))
    if with_peer:
        _fastersom(few, start, sigmas[:1])  # compiles
        seconds, codebook = timed(lambda: _fastersom(X, start, sigmas), spend=10, most=3)
        report("fastersom", figure(seconds), seconds / ours, error(codebook))
        seconds, on_cpu = timed(lambda: SOM(init=start, sigma=sigmas).fit(X), most=1)
        if not np.array_equal(on_cpu.codebook_, som.codebook_):
            raise SystemExit("The GPU's map differs from the CPU's.")
        report("SOM on the CPU, the same map", figure(seconds), seconds / ours, "")
    seconds, som = timed(lambda: SOM((side, side), device="cuda").fit(X), spend=10, most=3)
    report("SOM, default schedule", figure(seconds), "", error(som.codebook_))
    for name, rate in rates.items():
        seconds = (len(sigmas) + 1) * 2 * X.size * side**2 / rate
        report(f"exhaustive, computed from the {name} rate", figure(seconds), seconds / ours, "")


def _fastersom(X: np.ndarray, start: np.ndarray, sigmas: list[float]) -> np.ndarray:
    import fastersom
    import torch

    som = fastersom.SOM(
        *start.shape[:2], len(sigmas), sigmas[0], sigmas[0] / 10, init=start, device="cuda"
    ).fit(X)
    torch.cuda.synchronize()
    return np.asarray(som.weights_).reshape(start.shape)


def _matrix_rate(tf32: bool, side: int = 8192) -> float:
    """Operations a second in a large matrix product, the most that an exhaustive search can do."""
    import torch

    a = torch.randn(side, side, device="cuda")

    def product() -> None:
        torch.mm(a, a)
        torch.cuda.synchronize()

    before, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, tf32
    seconds, _ = timed(product)
    torch.backends.cuda.matmul.allow_tf32 = before
    return 2 * side**3 / seconds
