"""Settings for training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from longpaint.core.dotted_keys import get_short_name, split_choice
from longpaint.core.ranges import Range
from longpaint.core.settings import CommaSeparated, OneOrMore, Plugin, PluginChoice, PluginList, Settings, Size, Tag
from longpaint.data.world_settings import WorldSettings
from longpaint.pipeline.settings import PaintConfig

DUAL_REGION = "dual_region"
MAX_TERM_WEIGHT = 1e9
RESERVED_ARGUMENTS = {
    "train.steps": (
        *("max_steps", "max_epochs", "min_epochs", "max_time"),
        *("limit_train_batches", "overfit_batches", "fast_dev_run"),
    ),
    "train.accumulate": ("accumulate_grad_batches",),
    "device": ("accelerator", "devices"),
    "train.strategy": ("strategy", "num_nodes", "plugins", "use_distributed_sampler"),
    "train.save_every": ("enable_checkpointing", "barebones"),
    "--out": ("default_root_dir",),
}
"""The Trainer arguments that each of longpaint's keys replaces."""
VALIDATION_ARGUMENTS = ("limit_val_batches", "val_check_interval", "check_val_every_n_epoch")
UNHASHED_ARGUMENTS = (
    *("logger", "log_every_n_steps", "enable_autolog_hparams", "enable_progress_bar", "enable_model_summary"),
    *("profiler", "detect_anomaly", "num_sanity_val_steps", "inference_mode"),
)
UNHASHED_CALLBACKS = (
    *("ModelCheckpoint", "LearningRateMonitor", "DeviceStatsMonitor", "ThroughputMonitor"),
    *("ModelSummary", "RichModelSummary", "TQDMProgressBar", "RichProgressBar"),
)


def get_lightning_name(choice: PluginChoice) -> str:
    """Return the class name if `choice` can name one of Lightning's classes, and otherwise ''."""
    name = split_choice(choice)[0]
    return get_short_name(name) if name.isidentifier() or name.startswith("lightning.") else ""


def select_hashed_arguments(trainer: dict[str, Any]) -> dict[str, Any]:
    """Return the part of the `trainer` setting that can change the trained weights."""
    callbacks = [item for item in trainer.get("callbacks", []) if get_lightning_name(item) not in UNHASHED_CALLBACKS]
    ignored_names = UNHASHED_ARGUMENTS + (() if callbacks else ("callbacks", *VALIDATION_ARGUMENTS))
    return {name: value for name, value in (trainer | {"callbacks": callbacks}).items() if name not in ignored_names}


class LossSettings(Settings):
    lambda_: Annotated[float, Range(0, 1)] = Field(default=0.9, alias="lambda")
    """The weight of the hole; the known region gets 1 - lambda."""
    space: Literal["pixel", "latent", "velocity"] = "pixel"
    """What is compared: decoded pixels (the paper), clean latents, or the latent velocity (its authors' code)."""
    normalise: Literal["frame", "region"] = "frame"
    """Divide each region's sum by the whole clip's size, as in the paper, or by the region's own."""
    tiles: Annotated[int, Range(1, 8)] = 1
    """For the pixel loss: cut frames into this many tiles a side, and decode one of them at each step."""
    time_weight: Annotated[float, Range(1, 10**9)] = 1.0
    """Weight each clip's loss by min(1/sigma^2, this value). 1 weights all noise levels equally."""
    weighting: Annotated[Literal["none", "bell"], Tag.UNHASHED_DEFAULT] = "none"
    """'bell' multiplies each clip's loss by DiffSynth's timestep weight, which peaks at sigma 0.5 and is 0 at 1."""
    terms: Annotated[dict[str, Any], Tag.SUBKEYS, Tag.UNHASHED_DEFAULT] = {}
    """Terms to add to the dual_region term, as {NAME: {name: mine.Class, weight: 0.1}}. Weight 0 skips a term."""

    def get_terms(self) -> dict[str, tuple[float, dict[str, Any]]]:
        """Return each term's weight and plugin choice, with the dual-region term first."""
        terms: dict[str, Any] = {DUAL_REGION: {"name": DUAL_REGION, "weight": 1.0}} | self.terms
        return {
            name: (term["weight"], {key: value for key, value in term.items() if key != "weight"})
            for name, term in terms.items()
        }

    @field_validator("terms")
    @classmethod
    def _normalize_terms(cls, terms: dict[str, Any]) -> dict[str, Any]:
        normalized = {}
        for name, term in terms.items():
            if "." in name:
                raise ValueError(f"the key '{name}' must not contain a dot; write NAME: {{name: {name}}}")
            if not isinstance(term, str | dict | None):
                raise ValueError(f"{name} must be a class name or a mapping; set its weight as {name}.weight")
            plugin_name, arguments = split_choice(term or {})
            weight = arguments.pop("weight", 1)
            if isinstance(weight, bool) or not isinstance(weight, int | float) or not 0 <= weight <= MAX_TERM_WEIGHT:
                raise ValueError(f"{name}.weight must be a number from 0 to {MAX_TERM_WEIGHT:g}, not {weight!r}")
            if name == DUAL_REGION and (arguments or plugin_name not in ("", DUAL_REGION)):
                raise ValueError(f"{name} takes only a weight; configure it with loss.lambda and loss.normalise")
            normalized[name] = {"name": plugin_name or name, "weight": float(weight), **arguments}
        if DUAL_REGION in normalized and not any(term["weight"] for term in normalized.values()):
            raise ValueError("every term has weight 0; give at least one a positive weight")
        return normalized

    @model_validator(mode="after")
    def _check_tiles(self) -> Self:
        if self.tiles > 1 and self.normalise == "region":
            raise ValueError("tiles needs normalise 'frame'")
        return self


class TrainSettings(Settings):
    target: Literal["adapter", "base", "codec"] = "adapter"
    """What to train. 'codec' starts a new model, and 'base' trains its whole transformer."""
    architecture: Literal["wan-nano", "tempco-nano", "tempco-220m"] | None = None
    """For 'codec': the architecture. For 'base': train this transformer from scratch, on the model's codec."""
    without: Annotated[list[Literal["hierarchy", "motion", "mask-awareness"]], CommaSeparated] = []
    """What to leave out of a new TempCo transformer: hierarchy, motion, mask-awareness."""
    conditioning: Plugin = "concat"
    """How the masked video reaches the model: concat, in-place, masked-latent, zeroed-latent, residual or your own
    class."""
    mix: Annotated[dict[Literal["in-place", "masked-latent", "none"], float], Range(0, 1)] = {}
    """For 'base': the fraction of steps given to each other conditioning."""
    rank: Annotated[int, Range(1, 4096)] = 16
    """LoRA rank."""
    alpha: Annotated[float | None, Range(0.001, 100_000), Tag.UNHASHED_DEFAULT] = None
    """LoRA alpha. The update is scaled by alpha / rank. The default is the rank."""
    dropout: Annotated[float, Range(0, 0.99), Tag.UNHASHED_DEFAULT] = 0.0
    """LoRA dropout probability."""
    target_modules: Annotated[list[str], CommaSeparated, Tag.UNHASHED_DEFAULT] = []
    """Name suffixes of the linear layers that get a LoRA, such as to_q,to_v. The model supplies the default."""
    init: str = "none"
    """An adapter to start from, named as for 'adapter'."""
    steps: Annotated[int | None, Range(0, 10**9)] = None
    """Optimizer steps."""
    batch: Annotated[int | None, Range(1, 4096)] = None
    """Clips in a batch, on each device."""
    accumulate: Annotated[int, Range(1, 100_000)] = 1
    """Batches whose gradients make one step, on each device."""
    strategy: Literal["ddp", "fsdp"] = "ddp"
    """Under torchrun: each device holds the whole frozen model (ddp), or a shard of it (fsdp)."""
    lr: Annotated[float | None, Range(1e-12, 1000)] = None
    """Peak learning rate."""
    optimiser: Literal["adamw", "muon"] = "adamw"
    """muon applies to the transformer blocks' matrices, with AdamW for the rest."""
    schedule: Literal["constant", "decay"] = "decay"
    """'decay' warms up over 3% of the steps, and falls linearly to zero over the last 60%."""
    shift: Annotated[float, Range(0.001, 1000)] = 3.0
    """Training draws sigma uniformly and shifts it by this, towards noise."""
    frames: Annotated[Annotated[list[int], CommaSeparated, OneOrMore, Field(min_length=1)] | None, Range(1, 4093)] = (
        None
    )
    """Frames in a training clip (4n+1). With several, each step takes one."""
    size: Annotated[Size | None, Range(1, 8192)] = None
    """Size of a training clip, in multiples of 16."""
    masks: Annotated[PluginList, Field(min_length=1)] = ["interior", "border", "moving"]
    """The mask generators to sample from."""
    drop_first_latent: Annotated[bool, Tag.UNHASHED_DEFAULT] = True
    """Drop a clip's first latent in half of the steps, so that training also sees how later windows start."""
    resample: bool = False
    """Stretch each whole video to the training length, as in the paper, instead of cutting a span from it."""
    augment: bool = False
    """Random zooms, pans, flips, speeds and colors. Captions may no longer fit."""
    scenes: Annotated[float, Range(0, 1)] = 0.0
    """The fraction of training clips that are generated scenes. Without 'data', all are."""
    world: WorldSettings = WorldSettings()
    seed: Annotated[int, Range(0, 2**63 - 1)] = 0
    """Fixes initial weights, clips, masks and noise."""
    checkpointing: bool | None = None
    """Recompute activations in the backward pass, to save memory."""
    recomputed: Annotated[float, Range(0, 1)] = 1.0
    """With checkpointing: the fraction of transformer blocks that it applies to. Fewer is faster."""
    workers: Annotated[int, Range(0, 256), Tag.UNHASHED] = 0
    """Processes that read clips. With 0, threads read them if the model is on a GPU."""
    preload_gb: Annotated[float, Range(0, 1_000_000), Tag.UNHASHED] = 2.0
    """Keep decoded videos in memory after their first use, up to this size."""
    save_every: Annotated[int, Range(1, 10**9), Tag.UNHASHED] = 100
    """Steps between checkpoints."""
    validate_every: Annotated[int, Range(1, 10**9)] = 500
    """Steps between validations. The last step is validated too."""
    validation_clips: Annotated[int, Range(0, 100_000)] = 2
    """Clips that 'longpaint train' holds out for validation, up to a quarter of the data."""

    @property
    def checkpoint_fraction(self) -> float:
        return self.recomputed if self.checkpointing else 0

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if self.strategy == "fsdp" and self.target != "adapter":
            raise ValueError("fsdp shards a frozen model, so it needs target 'adapter'")
        if self.architecture and self.target == "adapter":
            raise ValueError("architecture starts a new model, so it needs target 'codec' or 'base'")
        if self.without and not (self.architecture or "").startswith("tempco"):
            raise ValueError("without needs architecture tempco-nano or tempco-220m")
        if self.mix and (self.target != "base" or sum(self.mix.values()) > 1):
            raise ValueError("mix needs target 'base' and fractions that sum to at most 1")
        return self


class WandbSettings(Settings):
    mode: Annotated[Literal["offline", "online", "disabled"], Tag.UNHASHED] = "offline"
    """Only 'online' sends anything."""
    project: Annotated[str, Tag.UNHASHED] = "longpaint"
    """The W&B project."""
    entity: Annotated[str | None, Tag.UNHASHED] = None
    """The W&B user or team."""


class TrainConfig(Settings):
    paint: Annotated[PaintConfig, Tag.INLINE] = PaintConfig(prefill="none")
    data: Annotated[str | None, Tag.DATA_PATH] = None
    """A directory of videos with optional .txt captions. Without it, generated scenes."""
    train: TrainSettings = TrainSettings()
    loss: LossSettings = LossSettings()
    trainer: Annotated[dict[str, Any], Tag.SUBKEYS, Tag.UNHASHED_DEFAULT] = {}
    """Arguments for Lightning's Trainer, including callbacks and logger."""
    wandb: WandbSettings = WandbSettings()

    @classmethod
    def flatten_keys(cls, values: Mapping[str, Any], source: object = None) -> dict[str, Any]:
        """Skip a file's `eval` keys, which only studies use, so that one file can configure both."""
        if isinstance(source, Path):
            values = {key: value for key, value in values.items() if str(key).partition(".")[0] != "eval"}
        return super().flatten_keys(values, source)

    def list_plugins(self) -> list[PluginChoice]:
        """Return the settings whose code affects the trained weights."""
        terms = [choice for weight, choice in self.loss.get_terms().values() if weight]
        callbacks = [
            item for item in self.trainer.get("callbacks", []) if not split_choice(item)[0].startswith("lightning.")
        ]
        return [self.train.conditioning, *self.train.masks, *terms, *callbacks]

    def to_hashed_dict(self) -> dict[str, Any]:
        values = super().to_hashed_dict()
        trainer = select_hashed_arguments(values.pop("trainer", {}))
        return values | {"trainer": trainer} if trainer else values

    @field_validator("trainer")
    @classmethod
    def _normalize_trainer(cls, trainer: dict[str, Any]) -> dict[str, Any]:
        for key, names in RESERVED_ARGUMENTS.items():
            for name in trainer.keys() & set(names):
                raise ValueError(f"longpaint sets {name} itself; use {key} instead")
        trainer = dict(trainer)
        for name in trainer.keys() & {"callbacks", "logger"}:
            value = "CSVLogger" if name == "logger" and trainer[name] is True else trainer[name] or []
            trainer[name] = value if isinstance(value, list) else [value]
            if not all(isinstance(item, str | dict) for item in trainer[name]):
                raise ValueError(f"{name} must hold class names, or mappings of name and arguments, not {value!r}")
        return trainer
