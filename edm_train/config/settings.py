"""Everything that decides a run."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from edm_train.base.errors import InputError
from edm_train.config import formats
from edm_train.config.presets import CHOSEN, PRESETS, preset_values
from edm_train.config.reading import ReadOptions
from edm_train.config.schema import Settings, read_table

# These say where and how quickly a run goes, so they may change when it resumes.
EXECUTION_SETTINGS = frozenset(
    {"data", "device", "compile", "save_interval", "plugin", "class_split", "log"}
)

# A run takes these from the run that it starts from, unless it is given its own.
NETWORK_SETTINGS = {"backbone", "weights", "image_size", "center_crop", "keep_aspect"}
CHOICE_OF_SOURCES = {"sources", "holdout_domains", "max_sources"}
READING_SETTINGS = {
    *("encoding", "path_column", "label_column", "domain_column", "group_column"),
    *("pixel_range", "skip_unreadable", "near_copies"),
}
DATA_SETTINGS = {
    *("data", "target", "source_order", "max_images", "target_informed", *CHOICE_OF_SOURCES),
    *("setting", "class_split", "benchmark", "split", "split_seed", "val_fraction"),
    *READING_SETTINGS,
}


EMA_HORIZONS = 12
"""By default a run lasts this many of its moving average's horizons, 1 / (1 − decay). That gives
a decay of 0.999 at the paper's 12,000 steps."""
LEAST_EMA_DECAY = 0.5
"""So that a run of a few steps still averages. Set by hand."""


def _path_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def _one_or_several(value: Any) -> Any:
    return (value,) if isinstance(value, str | Path | float) else value


Location = Annotated[str, BeforeValidator(_path_as_text), Field(min_length=1)]
Names = Annotated[tuple[Location, ...], BeforeValidator(_one_or_several)]
Share = Annotated[float, Field(ge=0, le=1)]
ProperShare = Annotated[float, Field(gt=0, lt=1)]
Preset = Literal["auto", "frozen", "frozen-large", "paper", "fast", "cpu", "small", "demo"]


class Config(Settings):
    """The settings of a run. Whatever is not given comes from `preset`."""

    data: Annotated[str, BeforeValidator(_path_as_text)] = ""
    """A folder, manifest, zip or parquet file, or digits, pacs, office_home, domainnet or
    writers."""
    target: Names = ()
    """The domains to hold out, as names or patterns such as 'w01*', or separate folders of
    images, labelled or not."""
    sources: Names = ()
    """The domains to train on, as names or patterns. By default, all that are not targets."""
    holdout_domains: PositiveInt | None = None
    """Make this many of the sources targets instead, drawn at random by --split-seed."""
    max_sources: PositiveInt | None = None
    """Train on only this many of the sources, drawn at random by --split-seed."""
    max_images: Annotated[int, Field(ge=4)] | None = None
    """For a quick look: use a sample of this many images of each domain, drawn by --split-seed."""
    preset: Preset = "auto"
    """auto: a head on whichever frozen encoder suits the sources, the best on a CPU. frozen: on
    DINOv2, which is lighter. frozen-large: on SigLIP. paper: the published protocol. fast and cpu:
    fine-tuning at 224 px, for a GPU and for a CPU. small: at 64 px, for a quick check. demo: a
    tiny network, in seconds."""
    method: str = "erm"
    """The training method, such as erm, dann, groupdro or difex-norm."""
    method_settings: dict[str, Any] = Field(default_factory=dict)
    """The method's own settings."""
    plugin: Location | None = None
    """A Python file that defines methods or augmentations of your own."""
    augment: str = "none"
    """The synthetic copy of each batch, such as edm, inter, edm-wide, jitter or double."""
    target_informed: bool = False
    """Record that a setting, such as --augment, was chosen by looking at the target's images."""
    seed: NonNegativeInt = 0
    """Seeds the initial weights, batches, augmentation and styles."""
    trial: NonNegativeInt | None = None
    """A repeat of a whole study: it sets --seed and --split-seed, and records the target's accuracy
    at every evaluation. `results` selects settings within each trial."""
    searched: Names = ()
    """The settings that a sweep drew at random, which `results` selects among."""

    setting: Literal["closed", "open"] = "closed"
    """In the open setting the target holds classes that no source has."""
    class_split: Location | None = None
    """Open setting: a file that says which classes each source keeps and which are unknown."""
    source_order: Names = ()
    """The sources in the order that takes the open setting's class sets; alphabetical if unset."""
    benchmark: str | None = None
    """Whose open-set protocol applies, pacs or office_home. Recognised from the data if unset."""
    split: Literal["auto", "random", "official"] = "auto"
    """How sources are split. auto: by a manifest's column, by the data's lists in the open
    setting, otherwise at random within each class."""
    split_seed: NonNegativeInt = 0
    """Seeds the random split, whatever --seed is."""
    val_fraction: ProperShare = 0.2
    """The share of each source class that a random split holds out."""
    near_copies: bool = True
    """Keep resized, recompressed and cropped copies on one side of the split, like identical files.
    The run then stores a 32 px thumbnail of each source image."""
    skip_unreadable: bool = False
    """Leave out images that cannot be decoded, and count them, instead of stopping."""
    path_column: str | None = None
    """A table's column of image paths or ids, or a parquet file's of images."""
    label_column: str | None = None
    """A table's column of classes, one-hot columns as A,B,C, or `folder`."""
    domain_column: str | None = None
    """A table's column of domains, `folder`, or `none` for a single domain."""
    group_column: str | None = None
    """A table's column of patients, slides or videos, or `folder`. Each stays on one side of the
    split, and is not scored in a target if it was trained on. DICOM files are grouped by patient,
    unless this is given or is `none`."""
    encoding: str | None = None
    """Of tables and lists that are not Unicode, such as cp1250. Detected by default."""
    pixel_range: tuple[float, float] | None = None
    """The values for black and white in 16-bit, signed and float images."""

    backbone: str = "resnet18.a1_in1k"
    """A timm name, a transformers image encoder's name or folder, or tiny."""
    weights: Location = "pretrained"
    """pretrained (the backbone's tag), none, or a file with a torchvision or timm state dict."""
    image_size: Annotated[int, Field(ge=8, le=2048)] = 224
    """The side of the network's input, in pixels."""
    frozen: bool = False
    """Train only a head, on the backbone's features, which are extracted once and cached."""
    adapter: bool = False
    """With --frozen: train a linear layer before the head, as methods that shape features do."""
    views: PositiveInt = 1
    """With --frozen and --augment: how many augmented copies of each image to extract."""
    solve_head: bool = True
    """With --frozen: solve the head as a logistic regression. ERM stops there, and other methods
    start there. Otherwise it starts at zero, and validation picks a step."""
    penalty: PositiveFloat | None = None
    """The solved head's L2 penalty. By default it is chosen by leaving each source out."""
    linear_probe: bool = False
    """When fine-tuning: start the head as a logistic regression on a sample of the pretrained
    features, and not at random. It costs about 3% of a run."""
    from_run: Location | None = None
    """Also --from. Start from this run's weights and target labels, and by default its data, target
    and preset."""
    labels: Names | None = None
    """Tables that label some target images, as from `edm-theory label`. They are trained on,
    and only the others are scored."""
    new_classes: Names | None = None
    """Classes that no source has, and that `labels` teach. Naming them here shows that they are no
    typing errors."""

    steps: PositiveInt = 3_000
    """Training steps."""
    batch_size: PositiveInt = 32
    """Images per source domain and step."""
    domains_per_batch: PositiveInt | None = None
    """Draw this many sources for each step, instead of all. EDM mixes only those."""
    balance: bool = False
    """Draw each source's classes equally often, and select on balanced accuracy."""
    eval_every: PositiveInt = 200
    """Steps between evaluations on source validation. The default scales with --steps."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """SGD has momentum 0.9."""
    nesterov: bool = True
    """Whether SGD's momentum is Nesterov's."""
    lr: PositiveFloat = 5e-4
    """The peak learning rate."""
    weight_decay: NonNegativeFloat = 0.05
    """Applies to every parameter."""
    warmup: Share = 0.1
    """The share of training over which the rate rises."""
    decay_at: Annotated[tuple[Share, ...], BeforeValidator(_one_or_several)] = ()
    """Shares of training at which the rate falls tenfold. Without any, it follows a cosine."""
    average: Literal["none", "ema", "swad"] = "none"
    """Weight averaging."""
    ema_decay: Annotated[float, Field(ge=0, lt=1)] = 0.996
    """The default scales with --steps: 0.999 at 12,000."""

    eta: ProperShare = 0.9
    """EDM's threshold; lower extrapolates further. edm-wide has its own fixed values."""
    edm_momentum: Share = 0.99
    """The weight of history in EDM's running styles."""
    alpha_inter: PositiveFloat = 0.5
    """The Dirichlet concentration of EDM's interpolation."""
    alpha_extra: PositiveFloat = 0.5
    """The Dirichlet concentration of EDM's extrapolation."""
    blur_limit: Annotated[float, Field(ge=0.005, le=0.25)] = 0.06
    """The widest deviation that --augment blur draws, as a share of the image's side."""

    basic_augment: bool = True
    """The usual random crop, flip, colour jitter and greyscale."""
    crop_area: Annotated[float, Field(gt=0, le=1)] = 0.7
    """The least share of an image that a random crop keeps."""
    flip: Share = 0.5
    """The chance of a horizontal flip; 0 on digits and writers. Nothing is flipped if two classes
    are found to be mirror images."""
    color_jitter: Annotated[float, Field(ge=0, le=0.5)] = 0.3
    """The strength of the brightness, contrast, saturation and hue changes."""
    grayscale: Share = 0.1
    """The chance of losing colour."""
    trivial_augment: Share = 0.0
    """The chance of one strong change besides, such as a rotation or solarisation."""
    center_crop: Annotated[float, Field(ge=0.25, le=1)] = 1.0
    """The central share of each side that evaluation keeps."""
    keep_aspect: bool = False
    """For evaluation, resize the shorter side and crop the centre, instead of squeezing."""
    crop_originals: bool = False
    """Crop from the original files instead of from the cache's shrunken copies."""
    cache_gb: NonNegativeFloat = 32.0
    """Data that would need a larger cache of decoded images is read from its files, except
    for the validation images that fit."""

    device: str = "auto"
    """auto, cpu, cuda or cuda:INDEX."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the backbone. auto is bfloat16 wherever the device has it natively. With float32, a GPU
    that has TF32 trains its convolutions in that."""
    compile: Literal["auto", "on", "off"] = "auto"
    """Use torch.compile where the method allows. auto is on for a GPU."""
    save_interval: NonNegativeFloat = 30.0
    """The least number of seconds between resumable checkpoints, which follow evaluations."""
    log: Annotated[
        tuple[Literal["tensorboard", "wandb"], ...], BeforeValidator(_one_or_several)
    ] = ()
    """Also send the curves and scores to TensorBoard, or to Weights & Biases."""

    @model_validator(mode="after")
    def _fill_from_preset(self) -> Self:
        given = self.model_fields_set
        if not (self.data or self.from_run):
            raise InputError("The setting 'data' is required, unless `from_run` is given.")
        if "preset" not in given:
            self.__dict__["preset"] = self._default_preset()
        frozen = self.frozen if "frozen" in given else None
        values = preset_values(self.preset, self.setting, self.benchmark, self.data, frozen)

        # These two defaults scale with the length of the run.
        steps = self.steps if "steps" in given else values.get("steps", self.steps)
        values["eval_every"] = math.ceil(steps / values.pop("evaluations"))
        if self.labels:  # Source validation cannot see what the target's labels add.
            values["eval_every"] = steps
        horizons: float = EMA_HORIZONS
        if "ema_decay" in values:
            # The preset's decay suits the preset's steps. Keep as many horizons in this run.
            horizons = (1 - values["ema_decay"]) * values["steps"]
        values["ema_decay"] = round(max(1 - horizons / steps, LEAST_EMA_DECAY), 8)

        # Every stored run gives `center_crop`. The oldest have no `keep_aspect` and squeezed their
        # images, so a preset must not turn it on for them.
        if "center_crop" in given:
            values.pop("keep_aspect", None)
        if self.trial is not None:
            values |= {"seed": self.trial, "split_seed": self.trial}
        # Written past pydantic, so that `model_fields_set` still tells what the user chose.
        self.__dict__.update({name: value for name, value in values.items() if name not in given})
        return self

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.trial is not None and {self.seed, self.split_seed} != {self.trial}:
            raise InputError("`trial` sets both `seed` and `split_seed`. Leave those out.")
        if self.pixel_range and self.pixel_range[0] >= self.pixel_range[1]:
            raise InputError("`pixel_range` takes the value for black, then a larger for white.")
        if self.class_split and self.setting != "open" and not self.from_run:
            raise InputError('A class split applies to the open setting: add `setting="open"`.')
        if self.backbone == CHOSEN and self.weights != "pretrained" and not self.from_run:
            raise InputError("`weights` fit one backbone, so name that as `backbone`.")
        if "preset" not in self.model_fields_set:
            return self  # `fit` may yet take it from a stored run, and checks again then.
        if self.frozen and self.basic_augment:
            raise InputError(
                "A frozen encoder sees each image once, so it takes no `basic_augment`. "
                '`augment="double"` adds `views` copies with those crops and colours.'
            )
        if not self.frozen and (self.adapter or self.views > 1):
            raise InputError("`adapter` and `views` apply to a frozen encoder: add `frozen`.")
        return self

    def _default_preset(self) -> Preset:
        given = self.model_fields_set
        has_weights = self.weights != "none" and (self.backbone != "tiny" or "weights" in given)
        if not (has_weights or self.frozen):
            return "fast"  # Random weights are not worth freezing.
        is_fine_tuned = "frozen" in given and not self.frozen
        if is_fine_tuned or given & {"backbone", "weights", "image_size"}:
            # The user has described the backbone, so none is left to choose. Despite its name,
            # this preset fine-tunes that backbone if `frozen` is false.
            return "frozen"
        return "auto"

    @property
    def read_options(self) -> ReadOptions:
        columns = self.path_column, self.label_column, self.domain_column, self.group_column
        return ReadOptions(self.encoding, *columns)

    def batch_domains(self, sources: int) -> int:
        """How many of that many sources a batch holds."""
        return min(self.domains_per_batch or sources, sources)

    @property
    def sample_seed(self) -> int:
        """For `max_images`. Trials split one sample, so that they are runs on the same data."""
        return self.split_seed if self.trial is None else 0

    def replace(self, **changes: Any) -> Self:
        """A copy with other settings. Those that came from the preset follow the changes."""
        return type(self)(**self.model_dump(exclude_unset=True) | changes)


def configure(*layers: Mapping[str, Any]) -> Config:
    """A `Config` from layers of settings, each overriding those before it.

    Names may use hyphens, and None sets nothing. A table named after the method, such as
    `{"dann": {"alpha": 0.5}}`, holds that method's settings.
    """
    values: dict[str, Any] = {}
    tables: dict[str, dict[str, Any]] = {}
    for layer in layers:
        for name, value in _with_underscores(layer).items():
            if isinstance(value, Mapping):
                tables.setdefault(name, {}).update(_with_underscores(value))
            elif value is not None:
                values[name] = value
    method = values["method"] = str(values.get("method", "erm")).lower()
    method_settings = tables.pop("method_settings", {}) | tables.pop(method.replace("-", "_"), {})
    if others := [name for name, table in tables.items() if table]:
        raise InputError(
            f"There are settings for '{others[0]}', but the method is {method}. "
            "Remove them, or choose that `method`."
        )
    return Config(**values, method_settings=method_settings)


def read_config_file(path: Path) -> dict[str, Any]:
    """The settings in a TOML or JSON file, which may be a run's `config.json`."""
    table = read_table(path)
    return formats.settings(table) if _is_of_a_run(table) else table


def leaves_nothing_to_a_preset(path: Path) -> bool:
    """Whether the file is a run's, or else gives every setting that any preset has."""
    table = read_table(path)
    of_presets = set().union(*PRESETS.values()) & Config.model_fields.keys()
    return _is_of_a_run(table) or table.keys() >= of_presets


def _is_of_a_run(table: Mapping[str, Any]) -> bool:
    return "format_version" in table and isinstance(table.get("config"), dict)


def _with_underscores(table: Mapping[str, Any]) -> dict[str, Any]:
    return {name.replace("-", "_"): value for name, value in table.items()}
