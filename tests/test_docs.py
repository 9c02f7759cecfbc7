"""The manual's examples run, and its links and settings are current."""

import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest

from dnm_spark.cli import dnm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: found
    for page in PAGES
    if (found := re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL))
}


def test_the_settings_page_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "write_settings.py"))["page"]()
    assert (ROOT / "docs" / "settings.md").read_text() == page, "run docs/write_settings.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(spark, tmp_path, monkeypatch, name):
    """Those that install things or start a cluster are the business of `.ci/`'s scripts."""
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES["tasks.md"][0][1], {})  # writes the files
    names = {}
    for language, text in EXAMPLES[name][name == "tasks.md" :]:
        if language == "python":
            exec(text, names)
        for line in re.findall(r"(?m)^(?:\./run )?dnm (?!demo)(.*)", text.replace("\\\n", "")):
            dnm(shlex.split(line, comments=True), standalone_mode=False)


def test_databricks_gets_every_requirement_but_spark():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = (ROOT / "conf" / "databricks" / "requirements.txt").read_text().splitlines()[1:]
    assert listed == [line for line in project["dependencies"] if not line.startswith("pyspark")]
