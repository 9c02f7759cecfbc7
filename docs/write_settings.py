"""Writes settings.md from the settings themselves: `python docs/write_settings.py`."""

from pathlib import Path

from dnm_spark.cli.flags import flag, meaning
from dnm_spark.ml.params import param_name
from dnm_spark.settings import ReadSettings, Settings

HEAD = """# Settings

`dnm fit` and `dnm stage` take these flags. `--config FILE.toml` takes them as keys without the
dashes, and flags win over the file; it also takes [a preset's name](tables.md#preparation).
`pipeline.fit` takes them, and `config`, as a dictionary, with `_` for `-`, and
[`dnm_spark.ml`](clusters.md#spark-ml) as Params.

| Flag | Param | Meaning |
|---|---|---|
"""


def page() -> str:
    text = HEAD
    for name, field in Settings.model_fields.items():
        typed = flag(name, field).replace("|", r"\|")
        param = "" if name in ReadSettings.model_fields else f"`{param_name(name)}`"
        text += f"| `{typed}` | {param} | {meaning(field)} |\n"
    return text


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page())
