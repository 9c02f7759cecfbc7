"""The manual's examples run, and its links and settings are current."""

import json
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: "\n".join(found)
    for page in PAGES
    if (found := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


def test_the_settings_page_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "write_settings.py"))["page"]()
    assert (ROOT / "docs" / "settings.md").read_text() == page, "run docs/write_settings.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_python_examples_run(spark, blobs, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    blobs.drop(columns="object id").to_parquet("table.parquet")
    exec(EXAMPLES[name], {})


def test_the_quick_start_notebook(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    cells = json.loads((ROOT / "notebooks" / "quick_start.ipynb").read_text())["cells"]
    names = {}
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), names)
    assert names["metrics"]["homogeneity"] > 0.7
    assert (names["folder"] / "placed" / "_SUCCESS").exists()
