"""Each notebook runs in a Jupyter kernel, and finds what its data holds."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
FINDINGS = {
    "quick_start": "assert metrics['homogeneity'] > 0.7",
    "photometric_survey": """
both = rows.merge(spectra)
assert (both.prediction - both.redshift).abs().median() < 0.03
faintness = survey.mag_i.groupby(rows.covered).median()
assert faintness[False] > 22.5 > faintness[True]
""",
    "single_cells": """
assert sorted(gene[4] for gene in best) == list('01234'), best
assert best[changes.cluster[changes.score.idxmax()]].startswith('KIND0')
assert changes.p_adjusted.min() < 0.05
""",
    "papers": "assert trials.accuracy.is_monotonic_increasing",
}


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    notebook.cells.append(nbformat.v4.new_code_cell(FINDINGS[path.stem]))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
