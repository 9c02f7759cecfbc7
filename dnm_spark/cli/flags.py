"""The settings and a job's options as flags, which commands take on as decorators."""

from collections.abc import Callable
from typing import Literal, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from dnm_spark.settings import PRESETS, ReadSettings, Settings

Command = Callable[..., None]


def flag(name: str, field: FieldInfo) -> str:
    """How a setting is typed, such as `--map ROWSxCOLS`."""
    if get_origin(field.annotation) is Literal:
        value = "|".join(get_args(field.annotation))
    else:
        value = field.json_schema_extra["value"]  # type: ignore[index,assignment]
    return f"--{name.replace('_', '-')} {value}".strip()


def meaning(field: FieldInfo) -> str:
    """A setting's help text, with its default."""
    if field.default is True:
        return f"{field.description} On by default."
    if (not field.default and field.default != 0) or field.default is False:
        return str(field.description)
    shown = ",".join(map(str, field.default)) if isinstance(field.default, list) else field.default
    return f"{field.description} Default: {shown}."


def _flags(group: type[ReadSettings], command: Command) -> Command:
    for name, field in reversed(group.model_fields.items()):
        option, _, value = flag(name, field).partition(" ")
        names = option if value else f"{option}/--no-{option[2:]}"
        command = click.option(names, default=None, metavar=value, help=meaning(field))(command)
    return command


def reading_options(command: Command) -> Command:
    """Add the flags for how INPUT is read."""
    return _flags(ReadSettings, command)


def setting_options(command: Command) -> Command:
    """Add a flag for every setting, and --config."""
    command = _flags(Settings, command)
    presets = ", ".join(PRESETS)
    words = f"A preset ({presets}), or a TOML file whose keys are these flags' names. Flags win."
    return click.option("--config", metavar="PRESET|FILE", help=words)(command)


def job_options(command: Command) -> Command:
    """Add the flags that every job on Spark has."""
    for option in (
        click.option("--quiet", is_flag=True, help="Show no progress."),
        click.option(
            "--overwrite", is_flag=True, help="Replace earlier results, once the new are whole."
        ),
        click.option("--remote", metavar="URL", help="A Spark Connect server."),
        click.option(
            "--master", metavar="URL", help="Default: spark-submit's, or all local cores."
        ),
    ):
        command = option(command)
    return command


def training_options(command: Command) -> Command:
    """Add the `job_options`, --mlflow and --device."""
    words = "Where the map's search runs. auto is the CPU; cuda is the GPU that Spark gives a task."
    devices = click.Choice(["auto", "cpu", "cuda"])
    command = click.option("--device", type=devices, default="auto", help=words)(command)
    words = "Log the settings, measures, learning curve and model to MLflow."
    return click.option("--mlflow", is_flag=True, help=words)(job_options(command))
