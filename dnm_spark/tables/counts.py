"""Raw counts and their logarithms: telling which a table holds, and turning one into the other."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

COUNTS_PER_ROW = 10_000

_FEWEST_GENES = 20  # a narrower table may look like either by chance
_ROWS = 256  # enough to tell
_LARGEST_LOGARITHM = 20  # log2 of a million


class CountScale(NamedTuple):
    """How counts were prepared: (log1p(count / total * `COUNTS_PER_ROW`) - centre) / spread."""

    centre: np.ndarray
    spread: np.ndarray

    def counts(self, values: Any, totals: Any, ops: Any = np) -> Any:
        """Undo that, with the functions of NumPy or of Keras."""
        scaled = ops.maximum(ops.exp(values * self.spread + self.centre) - 1, 0)
        return scaled * (totals / COUNTS_PER_ROW)


def looks_logged(values: np.ndarray | sparse.csr_array) -> bool:
    """Whether a (rows, genes) matrix has many zeros, and otherwise small positive fractions."""
    found = _not_zero(values)
    small = len(found) > 0 and found.min() > 0 and found.max() < _LARGEST_LOGARITHM
    return bool(small and np.mean(found % 1 > 0) > 0.9)


def looks_like_counts(values: np.ndarray) -> bool:
    """Whether a (rows, genes) matrix has many zeros, and otherwise whole numbers, some above 1."""
    found = _not_zero(values)
    return bool(found.max(initial=0) > 1 and not (found % 1).any())


def _not_zero(values: np.ndarray | sparse.csr_array) -> np.ndarray:
    """Return the first rows' non-zero values, or none unless the matrix could hold gene counts.

    For that it must be wide, and a tenth of it must be zero.
    """
    head = values[:_ROWS]
    found = head.data if isinstance(head, sparse.csr_array) else head
    found = found[(found != 0) & np.isfinite(found)]
    is_sparse = head.shape[1] >= _FEWEST_GENES and len(found) < 0.9 * head.shape[0] * head.shape[1]
    return found if is_sparse else found[:0]
