"""The columns that `transform` reads, where a model's params were changed after the fit."""

from collections.abc import Sequence

from dnm_spark.errors import DnmError
from dnm_spark.ml.params import TableParams, param_name
from dnm_spark.model.trained import Model
from dnm_spark.tables.columns import Finder, some_of


def stand_ins(params: TableParams, model: Model, columns: Sequence[str]) -> dict[str, str]:
    """Map each column of the fit to the one among `columns` that the params name in its place."""
    choice, derivation = model.preparation.choice, model.preparation.derivation
    bands, plain = choice.features[: derivation.n_bands], choice.features[derivation.n_bands :]
    trained = {
        "features": [*(bands[i] for i in derivation.magnitudes), *plain],
        "colours": list(bands),
        "errors": list(choice.errors),
        "one_hot": list(choice.categories),
    }
    given = {param_name(n): (n, x) for n, x in params.given_settings().items() if n in trained}
    if params.isSet("featuresCol"):
        given["featuresCol"] = "features", [params.getOrDefault("featuresCol")]

    finder = Finder(dict.fromkeys(columns))
    sources: dict[str, str] = {}
    for param, (setting, value) in given.items():
        was = getattr(model.settings, setting)
        now = getattr(model.settings.changed({setting: value}), setting)
        if now == was or (param == "featuresCols" and not now):  # empty, it leaves them to the fit
            continue
        for name, source in _paired(param, was, now, trained[setting], finder).items():
            if sources.setdefault(name, source) != source:
                raise DnmError(
                    f"The params give both '{sources[name]}' and '{source}' for '{name}'."
                )
    return sources


def _paired(
    param: str, was: Sequence[str], now: Sequence[str], trained: list[str], finder: Finder
) -> dict[str, str]:
    """Pair the `trained` columns with those that `param` lists `now`, in order."""
    if any(map(finder.is_pattern, now)):  # a pattern gives no order, so it can only keep the names
        matched = Finder([name for entry in now for name in finder.matches(entry)])
        if all(map(matched.has, trained)):
            return {}
    else:
        known = Finder(trained)
        # The fit's own list can also hold columns that it left out, such as constant ones.
        listed = {known.find(name) for name in was if known.has(name)}
        is_listed = len(was) == len(now) and listed == {*trained}
        old = was if is_listed else trained
        if len(old) == len(now):
            pairs = zip(old, now, strict=True)
            return {known.find(name): finder.find(new) for name, new in pairs if known.has(name)}
    raise DnmError(
        f"{param} gives {some_of(now) or 'no column'}, but the model was trained on "
        f"{some_of(trained) or 'none such'}; name one column for each, in that order."
    )
