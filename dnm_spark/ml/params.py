"""The settings as Spark's Params, under their names in camel case."""

from collections.abc import Iterable
from typing import Any

from pydantic.alias_generators import to_camel
from pyspark.ml.param import Param, Params

from dnm_spark.errors import DnmError
from dnm_spark.settings import (
    AutoencoderSettings,
    MapSettings,
    ReadSettings,
    Settings,
    TableSettings,
)

#: Spark's custom is that a param which names columns says so.
_NAMES = {name: f"{to_camel(name)}Col" for name in ("id", "label", "weight", "batch")}
_NAMES |= {n: f"{to_camel(n)}Cols" for n in ("features", "exclude", "errors", "colours", "one_hot")}
_NAMES |= {"map": "mapShape"}
_TABLE_SETTINGS = [n for n in TableSettings.model_fields if n not in ReadSettings.model_fields]


def param_name(setting: str) -> str:
    """The name of a setting's Param."""
    return _NAMES.get(setting) or to_camel(setting)


def _plain(value: Any) -> Any:
    """Convert a value to plain lists and numbers, as saving and loading would."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(_plain, value)) if isinstance(value, tuple | list) else value


class _Declared(Params):
    """Subclasses list `_declared`, and get each as a Param with its default, getter and setter."""

    _declared: dict[str, tuple[Any, str]] = {}  # noqa: RUF012

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, (_, meaning) in vars(cls).get("_declared", {}).items():
            title = name[0].upper() + name[1:]
            setattr(cls, name, Param(Params._dummy(), name, meaning, _plain))
            setattr(cls, f"get{title}", lambda self, n=name: self.getOrDefault(n))
            setattr(cls, f"set{title}", lambda self, value, n=name: self._set(**{n: value}))

    def __init__(self, **params: Any) -> None:
        super().__init__()
        for cls in reversed(type(self).__mro__):
            declared = vars(cls).get("_declared", {})
            self._setDefault(**{name: default for name, (default, _) in declared.items()})
        self.setParams(**params)

    def setParams(self, **params: Any) -> Any:
        """Set Params by keyword, and return this stage."""
        if unknown := [name for name in params if not hasattr(type(self), name)]:
            raise DnmError(
                f"{type(self).__name__} has no param '{unknown[0]}'; see explainParams()."
            )
        return self._set(**params)

    def given_settings(self) -> dict[str, Any]:
        """The Params that have been set, under the names of their settings."""
        names = {name: param_name(name) for name in Settings.model_fields}
        own = {name: param for name, param in names.items() if hasattr(type(self), param)}
        return {name: self.getOrDefault(param) for name, param in own.items() if self.isSet(param)}


def _of_settings(names: Iterable[str]) -> dict[str, tuple[Any, str]]:
    fields = {name: Settings.model_fields[name] for name in names}
    return {param_name(name): (x.default, str(x.description)) for name, x in fields.items()}


class TableParams(_Declared):
    """The Params that choose and prepare the columns, which every stage has."""

    _declared = _of_settings([*_TABLE_SETTINGS, "seed"]) | {
        "featuresCol": ("features", "A vector or array column, used if featuresCols is not set."),
        "outputCol": (None, "A column for the latent vectors."),
        "mlflow": (False, "Log the settings, measures, learning curve and model to MLflow."),
    }


class AutoencoderParams(_Declared):
    """The Params of the autoencoder."""

    _declared = _of_settings(AutoencoderSettings.model_fields)


class LatentOutput(_Declared):
    """Makes `outputCol` default to `latent`."""

    _declared = {"outputCol": ("latent", "The column of latent vectors.")}  # noqa: RUF012


class ClassifierOutput(_Declared):
    """The Params of `MapFeatures`."""

    _declared = {  # noqa: RUF012
        "outputCol": ("map_features", "The column of vectors for a classifier."),
        "shares": (True, "False adds only the position, and needs no labels."),
    }


class MapParams(_Declared):
    """The Params of the map and its clusters."""

    _declared = _of_settings([*MapSettings.model_fields, "clusters"]) | {
        "device": ("auto", "Where the map's search runs in training: auto, cpu or cuda."),
        "outputPrefix": ("", "Put before neuron, map_row and the other columns of a row's place."),
    }
