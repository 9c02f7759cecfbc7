"""Writes settings.md from the settings themselves: `python docs/write_settings.py`."""

from pathlib import Path

from dnm_spark.cli import flag, meaning
from dnm_spark.settings import Settings

HEAD = """# Settings

`dnm fit` and `dnm stage` take these flags. `--config FILE.toml` takes them as keys without the
dashes, and flags win over the file; `conf/` has examples. `pipeline.fit` takes them as a
dictionary, with `_` for `-`.

| Flag | Meaning |
|---|---|
"""


def page() -> str:
    rows = [
        (flag(name, field).replace("|", r"\|"), meaning(field))
        for name, field in Settings.model_fields.items()
    ]
    return HEAD + "".join(f"| `{typed}` | {words} |\n" for typed, words in rows)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page())
