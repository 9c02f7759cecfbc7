"""Every setting, once. Flags, TOML keys and docs/settings.md all follow from `Settings`."""

import difflib
import math
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    AllowInfNan,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from dnm_spark.errors import DnmError

if TYPE_CHECKING:
    from dnm_spark.som.plan import Plan

AutoencoderKind = Literal[
    "auto", "basic", "sparse", "contractive", "denoising", "conv", "pca", "none"
]
AUTOENCODERS = get_args(AutoencoderKind)[1:-1]

_FIRST_STEPS = "colours", "asinh", "counts", "genotypes", "image"

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.toml"))}


def listed(value: Any) -> Any:
    """Split text at its commas; any other value is returned as it is."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


def _listed_or_none(value: Any) -> Any:
    return [] if value == "none" else listed(value)


def _lower_unless_a_class(name: str) -> str:
    return name if "." in name else name.lower()


def _sides(value: Any) -> Any:
    if isinstance(value, str):
        if not re.fullmatch(r"\s*\d+(\s*[xX\u00d7]\s*\d+)+\s*", value):
            raise ValueError("write it as ROWSxCOLS, such as 300x200")
        return re.findall(r"\d+", value)
    return value


Names = Annotated[list[str], BeforeValidator(listed)]
Counts = Annotated[list[PositiveInt], BeforeValidator(_listed_or_none)]
Widths = Annotated[list[PositiveFloat], BeforeValidator(listed)]
# JSON has no infinity, so it is stored as text.
Code = Annotated[
    float,
    AllowInfNan(True),
    PlainSerializer(lambda x: x if math.isfinite(x) else str(x), when_used="json"),
]
Shape = Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(_sides)]
Image = Annotated[
    tuple[PositiveInt, ...], BeforeValidator(_sides), Field(min_length=2, max_length=3)
]


def _setting(default: Any, description: str, value: str = "") -> Any:
    return Field(default, description=description, json_schema_extra={"value": value})


class _Group(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ReadSettings(_Group):
    """How an input's files are read."""

    format: Annotated[str, AfterValidator(_lower_unless_a_class)] | None = _setting(
        None,
        "How to read INPUT: a format of ours, such as fits or csv, or a Spark data source. "
        "Default: by the files' names.",
        "NAME",
    )
    part: Annotated[str, BeforeValidator(str)] | None = _setting(
        None,
        "Which table in a file: a FITS extension, a VOTable table, an HDF5 group, an FCS data set, "
        "of AnnData raw, layers/NAME or obsm/NAME, or a modality of MuData. In files of one sample "
        "each, the column of values.",
        "NAME",
    )
    transpose: bool = _setting(
        False,
        "Swap rows and columns, as a table of genes by samples needs. GCT, VCF and PLINK are read "
        "with a row per sample unless this is given.",
    )
    compensate: bool = _setting(False, "Apply an FCS file's spillover matrix, if it has one.")
    annotations: Annotated[str, BeforeValidator(str)] | None = _setting(
        None,
        "A sample sheet. Its columns are joined to the rows by source file or by a key column, and "
        "can be the label, the batch and so on.",
        "FILE",
    )


class TableSettings(ReadSettings):
    """Which columns are used, and how they are prepared."""

    features: Names = _setting(
        [],
        "Feature columns, by name or pattern. Default: every other numeric column. "
        "Identifiers, row counters, constants and a column called label count only if named.",
        "a,b,mag_*",
    )
    exclude: Names = _setting([], "Columns to leave out, by name or pattern.", "a,b")
    id: str | None = _setting(
        None, "Column that identifies a row. Default: row_id, its position from 0.", "COL"
    )
    label: str | None = _setting(None, "Class column. It is never used in training.", "COL")
    weight: str | None = _setting(None, "Column of row weights.", "COL")
    batch: str | None = _setting(
        None, "Column of samples, sites or instruments whose differences are taken out.", "COL"
    )
    where: str | None = _setting(
        None,
        "Train on the rows that meet this condition; the others get a reason in place of a neuron. "
        "Of counts it can use total_counts, n_genes and mito_share.",
        "SQL",
    )
    errors: Names = _setting(
        [],
        "Measurement errors, for chi-square distances: one per band and feature, in their order, "
        "or auto for those of magnitudes. Needs the autoencoder none.",
        "a_err,b_err",
    )
    colours: Names = _setting(
        [],
        "Magnitudes from blue to red, or auto to find them. The features are the differences of "
        "neighbouring bands, and whatever --features adds.",
        "u,g,r",
    )
    one_hot: Names = _setting([], "Text columns that become a feature per value.", "a,b")
    asinh: PositiveFloat | None = _setting(
        None, "Map asinh(x / X) of each feature; 5 suits mass and 150 flow cytometry.", "X"
    )
    counts: bool | None = _setting(
        None,
        "The features are counts: scale each row to a total of 10,000, and take log1p. "
        "Default: if they are a matrix of whole numbers, many of them zero.",
    )
    genotypes: bool | None = _setting(
        None,
        "The features are dosages from 0 to 2: keep every common variant, and scale it by its "
        "allele frequency. Default: for VCF and PLINK, unless another scaling or choice is given.",
    )
    min_maf: Annotated[float, Field(ge=0, le=0.5)] = _setting(
        0.01, "Of genotypes, the lowest minor allele frequency that is kept.", "X"
    )
    most_variable: NonNegativeInt | None = _setting(
        None,
        "Keep only this many features, those that vary most within batches; 0 keeps all. "
        "Default: 2,000 of counts, or of a named matrix that is sparse or over 5,000 wide.",
        "N",
    )
    missing_codes: Annotated[list[Code], BeforeValidator(_listed_or_none)] | None = _setting(
        None,
        "Numbers that mean a missing value in every feature (inf may be one), or none. Default: "
        "99, -999 and the like, in the columns where they stand far outside the rest.",
        "X,X",
    )
    tame_tails: bool = _setting(
        True,
        "Put values far outside the rest of a column on a log scale. Applies to colours, and under "
        "standard, robust and minmax scaling.",
    )
    scale: Literal["auto", "standard", "robust", "minmax", "shared", "none"] = _setting(
        "auto",
        "Scale each feature by its variance, its quartiles or its range; divide all by one shared "
        "spread; or leave them. auto is shared for images, counts, embeddings and the most "
        "variable features, and otherwise standard.",
    )


class AutoencoderSettings(_Group):
    """The autoencoder's architecture and training."""

    autoencoder: AutoencoderKind = _setting(
        "auto",
        "The network in front of the map; pca is a linear one, and none a plain SOM. auto is pca "
        "for genotypes, and otherwise basic.",
    )
    loss: Literal["auto", "squared", "counts"] = _setting(
        "auto",
        "The reconstruction's loss. counts is a negative binomial likelihood, which auto is for "
        "counts and a dense network.",
    )
    latent: PositiveInt | None = _setting(
        None,
        "Length of the latent vectors. Default: 12, or for pca 30, or the features if fewer.",
        "N",
    )
    hidden: Counts | None = _setting(
        None,
        "Widths of a dense encoder's hidden layers, or none. Default: 64 up to 16 features; then "
        "four times the features, at most 256, and 64. With the loss counts, 128.",
        "N,N",
    )
    filters: Annotated[Counts, Field(min_length=1, max_length=16)] = _setting(
        [16, 8, 8], "Channels of a convolutional encoder's stages.", "N,N"
    )
    image: Image | None = _setting(
        None,
        "The features are pixels, row by row, with any channels last. Makes the conv and "
        "denoising autoencoders convolve in two dimensions.",
        "ROWSxCOLS[xCHANNELS]",
    )
    activation: Literal["relu", "tanh", "sigmoid"] = _setting("relu", "Of the hidden layers.")
    latent_activation: Literal["linear", "relu", "tanh", "sigmoid"] = _setting(
        "linear", "Of the latent layer."
    )
    penalty: NonNegativeFloat = _setting(0.001, "Lambda of the sparse or contractive term.", "X")
    noise: NonNegativeFloat = _setting(
        0.5, "The denoising autoencoder's noise, in standard deviations of the features.", "X"
    )
    neighbour_weight: NonNegativeFloat | None = _setting(
        None,
        "Weight of the term that keeps near rows near. Default: 32 / features, from 0.04 to 0.5; "
        "0.01 with the loss counts; 0 if the latent vectors are as long as the rows.",
        "X",
    )
    cluster_weight: NonNegativeFloat = _setting(
        0, "Weight of the term that fine-tunes the encoder to keep a map's clusters apart.", "X"
    )
    workers: PositiveInt = _setting(1, "Horovod ranks that train the autoencoder.", "N")
    max_epochs: PositiveInt | None = _setting(
        None, "Limit on the autoencoder's epochs. Default: 200, or more on small tables.", "N"
    )
    early_stopping: bool = _setting(True, "Stop when the validation loss stalls.")
    batch_size: PositiveInt = _setting(128, "Rows per step and rank.", "N")
    learning_rate: PositiveFloat = _setting(0.003, "Adam's first learning rate.", "X")

    @property
    def needs_ranks(self) -> bool:
        """Whether a network is, or may be, trained by TensorFlow."""
        return self.autoencoder not in ("none", "pca")

    @property
    def may_use_likelihood(self) -> bool:
        """Whether a table of counts is trained on with their likelihood."""
        return self.loss != "squared" and self.needs_ranks and not self.convolutional

    @property
    def convolutional(self) -> bool:
        return self.autoencoder == "conv" or (self.autoencoder == "denoising" and bool(self.image))

    def image_shape(self, n_values: int) -> tuple[int, ...]:
        """The height, width and channels of a row's features; one line unless `image` is set."""
        shape = (*(self.image or (1, n_values)), 1)[:3]
        if math.prod(shape) != n_values:
            raise DnmError(
                f"--image {'x'.join(map(str, self.image or ()))} has {math.prod(shape):,} "
                f"values, but there are {n_values:,} features."
            )
        return shape

    def n_latent(self, n_features: int) -> int:
        """The length of the vectors that the map sees, for a table of `n_features`."""
        usual = min(30 if self.autoencoder == "pca" else 12, n_features)
        return n_features if self.autoencoder == "none" else self.latent or usual

    def hidden_widths(self, n_features: int) -> list[int]:
        """The widths of the encoder's hidden layers, as given or by default."""
        if self.hidden is not None:
            return self.hidden
        if self.loss == "counts":
            return [128]
        return [min(4 * n_features, 256), 64] if n_features > 16 else [64]

    def neighbours_weigh(self, n_features: int) -> float:
        """The weight of the neighbour term, as given or by default."""
        if self.neighbour_weight is not None:
            return self.neighbour_weight
        weight = 0.01 if self.loss == "counts" else min(max(32 / n_features, 0.04), 0.5)
        return weight * (self.n_latent(n_features) < n_features)


class MapSettings(_Group):
    """The map's lattice and training."""

    map: Shape | None = _setting(
        None, "The map's shape. Default: a neuron per row, from 100 to a million.", "ROWSxCOLS"
    )
    topology: Literal["rect", "hex"] = _setting("rect", "The lattice.")
    toroidal: bool = _setting(False, "Join the map's opposite edges.")
    metric: Literal["euclidean", "cosine", "manhattan"] = _setting(
        "euclidean", "The distance from a row to a neuron."
    )
    neighbourhood: Literal["gaussian", "bubble"] = _setting(
        "gaussian", "How a row pulls on the neurons round its own."
    )
    init: Literal["pca", "sample", "random"] = _setting("pca", "The map's start.")
    sigma: Widths | None = _setting(
        None, "One full epoch per width, instead of the coarse-to-fine schedule.", "8,4,2,1"
    )
    final_sigma: PositiveFloat | None = _setting(
        None, "Width at which the coarse-to-fine schedule ends. Default: 1 to 1.5 neurons.", "X"
    )
    epochs: PositiveInt = _setting(2, "The map's passes over every row at the final width.", "N")


class Settings(MapSettings, AutoencoderSettings, TableSettings):
    """All the settings that decide a run's result."""

    clusters: Annotated[int, Field(ge=1, le=1000)] | None = _setting(
        None, "The number of clusters. Default: as many as stand clear of each other.", "N"
    )
    seed: NonNegativeInt = _setting(0, "Seed of every random choice.", "N")

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.errors and (self.autoencoder != "none" or self.metric != "euclidean"):
            raise ValueError("errors need --autoencoder none and the euclidean metric")
        steps = [name for name in _FIRST_STEPS if getattr(self, name)]
        if len(steps) > 1:
            raise ValueError(f"give {steps[0]} or {steps[1]}, not both")
        for first, others in {
            "errors": ("one_hot", "counts", "most_variable"),
            "image": ("one_hot", "most_variable"),
            "most_variable": ("colours", "asinh", "missing_codes"),
            "counts": ("missing_codes",),
            "genotypes": ("errors", "one_hot", "most_variable", "missing_codes"),
        }.items():
            if getattr(self, first) and (clash := [n for n in others if getattr(self, n)]):
                raise ValueError(f"give {first} or {clash[0]}, not both")
        if self.seed >= 2**31:
            raise ValueError(f"seed must be below 2147483648, not {self.seed}")
        return self

    @property
    def reading(self) -> dict[str, Any]:
        """The `ReadSettings` among these, as a dictionary."""
        return self.model_dump(include={*ReadSettings.model_fields})

    def map_options(self) -> dict[str, Any]:
        """The map's settings and the seed, under the names that the engine uses."""
        options = self.model_dump(include={*MapSettings.model_fields, "seed"})
        return {"shape": options.pop("map")} | options

    def plan(self, start: Any = None) -> "Plan":
        """The engine's plan, from the codebook `start` if one is given."""
        from dnm_spark.som.plan import Plan  # loads Numba

        return Plan(**self.map_options() | ({} if start is None else {"init": start}))

    def changed(self, values: Mapping[str, Any]) -> "Settings":
        """These settings with `values` laid over them. Any fault is one clear line."""
        try:
            return Settings(**self.model_dump() | with_config(values))
        except ValidationError as error:
            fault = error.errors()[0]
        problem = fault["msg"].removeprefix("Value error, ")
        if not fault["loc"]:
            raise DnmError(f"The settings disagree: {problem}.")
        name = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            close = difflib.get_close_matches(name, Settings.model_fields, 1)
            hint = f"did you mean '{close[0]}'?" if close else "`dnm fit --help` lists them."
            raise DnmError(f"Unknown setting '{name}'; {hint}")
        raise DnmError(f"Bad value {values.get(name)!r} for {name}: {problem}.")


def with_config(values: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `values` over the settings of their `config`, a TOML file or the name of a preset."""
    values = dict(values)
    if (name := values.pop("config", None)) is None:
        return values
    path = PRESETS.get(str(name).casefold().replace("-", "_")) if not Path(name).is_file() else None
    try:
        read = tomllib.loads((path or Path(name)).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        hint = f" The presets are {', '.join(PRESETS)}." if isinstance(error, OSError) else ""
        raise DnmError(f"Cannot read the settings in {name}: {error}.{hint}") from None
    return {key.replace("-", "_"): value for key, value in read.items()} | values
