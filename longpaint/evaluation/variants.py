"""A variant: changes to a study's settings, validated and reduced to what affects the result."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from longpaint.core.dotted_keys import split_choice
from longpaint.core.errors import LongpaintError, suggest_name
from longpaint.core.hashing import compute_hash
from longpaint.core.plugins import get_built_in_classes, is_plugin_name, list_code_hashes, resolve_plugin
from longpaint.core.settings import PluginChoice
from longpaint.core.versions import DECODING_VERSION, list_stage_versions
from longpaint.evaluation.methods import Method
from longpaint.evaluation.settings import VariantConfig
from longpaint.models.base import VideoModel
from longpaint.models.conditioning.strategies import build_conditioning
from longpaint.models.loading import open_model
from longpaint.models.lora.adapter import find_adapter
from longpaint.models.settings import RUNTIME_KEYS, ModelConfig
from longpaint.pipeline.resolution import get_conditioning, hash_weights, list_paint_plugins, resolve_config
from longpaint.pipeline.settings import PaintConfig
from longpaint.pipeline.stages.prefill import build_prefill
from longpaint.sampling.sampler import Sampler
from longpaint.training.checks import check_trainable

TRAINING_PREFIXES = ("train.", "loss.", "trainer")
VARIABLE_KEYS = [
    key
    for key in VariantConfig.get_fields()
    if key in (*PaintConfig.get_fields(), "method", "eval.frames") or key.startswith(TRAINING_PREFIXES)
]
"""The keys that may differ between variants. The others define the cases, which all variants share."""
MEMORY_KEYS = ("offload", "train.checkpointing", "train.recomputed", "train.strategy")
"""They trade memory for time and change no score, so they may change when a run resumes."""
MethodKind = Literal["model", "codec", "plugin", "directory"]


@dataclass(frozen=True)
class Variant:
    name: str
    changes: dict[str, Any]
    config: VariantConfig
    """With every default filled in."""
    trained_on: frozenset[str]
    """Fingerprints of the clips that its existing adapter trained on."""
    weights_hash: str
    hashed_values: dict[str, Any] = field(default_factory=dict)
    """Replacements for `MEMORY_KEYS` in hashes. Runs of format 1 hashed the real values."""
    stop_step: int | None = None
    """Pauses its training at this step, without changing the learning-rate schedule of `train.steps`."""

    @cached_property
    def method_kind(self) -> MethodKind:
        return get_method_kind(self.config.method)

    @property
    def trains(self) -> bool:
        return self.config.paint.adapter == "train" and self.method_kind == "model"

    @cached_property
    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.config.to_dict().items() if key in VARIABLE_KEYS}

    @cached_property
    def key(self) -> str:
        """Equal for variants that must give equal results."""
        # Another tool's results are video files, so their scores depend on how those are decoded.
        decoding = [f"decoding {DECODING_VERSION}"] * (self.method_kind == "directory")
        code_hash = compute_hash(list_code_hashes(self.list_plugins()))
        return compute_hash(
            self._select_settings(), self.weights_hash, code_hash, *decoding, *filter(None, [self.stop_step])
        )

    @cached_property
    def training_key(self) -> str:
        """Equal for variants that train the same adapter from the same clips."""
        settings = {key: value for key, value in self._select_settings().items() if key.startswith(TRAINING_PREFIXES)}
        settings.pop("train.init", None)  # `weights_hash` covers its content
        code_hashes = list_code_hashes(self.config.training.list_plugins() if self.trains else [])
        return compute_hash(
            settings, self.config.paint.text.prompt, self.weights_hash, *code_hashes, *list_stage_versions("training")
        )

    def list_stored_forms(self) -> list[Self]:
        """Return this variant, and the form under which a run of format 1 stored it."""
        return [self, replace(self, hashed_values={})]

    def list_plugins(self) -> list[PluginChoice | None]:
        method = [self.config.method] if self.method_kind == "plugin" else []
        training = self.config.training.list_plugins() if self.trains else []
        return [*list_paint_plugins(self.config.paint), *training, *method]

    def explain_unused_lambda(self) -> str | None:
        """Return why `loss.lambda` can have no effect, or None if it can."""
        train, loss = self.config.training.train, self.config.training.loss
        if not self.trains:
            return "no adapter is trained; set adapter: train"
        if not train.steps:
            return "train.steps is 0; train for some steps"
        if build_conditioning(train.conditioning).preserves_known and loss.space != "pixel":
            name = split_choice(train.conditioning)[0]
            return f"{name} conditioning leaves known latents without error; set loss.space: pixel"
        if self.config.get_value("loss.terms.dual_region.weight") == 0:
            return "the dual_region term has weight 0; give it some weight"
        return None

    def with_seed_offset(self, offset: int) -> Self:
        """Return this variant with another training seed."""
        if not offset:
            return self
        return replace(self, config=self.config.updated({"train.seed": self.config.training.train.seed + offset}))

    def _select_settings(self) -> dict[str, Any]:
        """Return the settings that affect the result."""
        values = {
            key: value
            for key, value in (self.config.to_hashed_dict() | self.hashed_values).items()
            if key in VARIABLE_KEYS
        }
        if self.method_kind in ("plugin", "directory"):
            is_user_code = self.method_kind == "plugin" and list_code_hashes([self.config.method])
            return {
                key: values[key] for key in ("method", "eval.frames", *(("prompt", "seed") if is_user_code else ()))
            }
        # Studies run no validation.
        unused = ("train.validat", *["loss.lambda"] * bool(self.explain_unused_lambda()))
        return {
            key: value
            for key, value in values.items()
            if not key.startswith(unused if self.trains else TRAINING_PREFIXES)
        }


class ModelPool:
    """Opens each model once, and keeps the weights of only the active one."""

    def __init__(self) -> None:
        self._models: dict[str, VideoModel] = {}

    def get_model(self, config: ModelConfig) -> VideoModel:
        key = compute_hash({name: value for name, value in config.to_dict().items() if name not in RUNTIME_KEYS})
        if key not in self._models:
            self._models[key] = open_model(config)
        return self._models[key]

    def activate_model(self, config: ModelConfig) -> VideoModel:
        active_model = self.get_model(config)
        if active_model.config != config:  # other values of `RUNTIME_KEYS` select other kernels
            active_model.config, active_model.is_warmed_up = config, False
        for model in self._models.values():
            if model is not active_model:
                model.unload_weights()
        return active_model


def get_memory_defaults(checkpointing: bool | None) -> dict[str, Any]:
    fields = VariantConfig.get_fields()
    return {key: fields[key].default for key in MEMORY_KEYS} | {"train.checkpointing": checkpointing}


def get_method_kind(method: PluginChoice) -> MethodKind:
    name, built_in_names = split_choice(method)[0], get_built_in_classes(Method)
    if method in ("model", "codec"):
        return "model" if method == "model" else "codec"
    if method == name and name not in built_in_names and Path(name).is_dir():
        return "directory"
    if not is_plugin_name(Method, name):
        hint = suggest_name(name, ["model", *built_in_names, "codec"])
        raise LongpaintError(f"method: '{name}' is not a directory or a Method class; {hint}")
    resolve_plugin(Method, "method", method)
    return "plugin"


def create_variant(name: str, changes: Mapping[str, Any], base: VariantConfig, models: ModelPool) -> Variant:
    """Apply dotted `changes` to `base`, fill in the defaults, and check all that needs no weights."""
    if fixed_keys := sorted(key for key in changes if base.find_field_key(key) not in VARIABLE_KEYS):
        raise LongpaintError(f"{fixed_keys[0]} cannot differ between variants; set it for the whole study")
    config = base.updated(changes)
    model = models.get_model(config.paint.base_model)
    if get_method_kind(config.method) != "model":
        config = config.updated({"adapter": "none", "loras": {}})
    train, trains = config.training.train, config.paint.adapter == "train"
    adapter = find_adapter(model, train.init if trains else config.paint.adapter)
    conditioning = build_conditioning(train.conditioning) if trains else get_conditioning(model, adapter)
    config, geometry = resolve_config(config, model, conditioning), model.geometry
    if trains:
        check_trainable(model, config.training, adapter)
    build_prefill(config.paint.prefill)
    sampler = Sampler.from_settings(config.paint.sampler, geometry.time_stride)
    sampler.count_evaluations([0.0] * (2 * sampler.window + 1))  # a dry run finds a faulty strategy now
    window, overlap = geometry.count_frames(sampler.window), geometry.time_stride * sampler.overlap
    config = config.updated({"sampler": {"window": window, "overlap": overlap, "steps": sampler.steps}})
    trained_on = frozenset(adapter.record.training_clip_ids if adapter else ())
    # A variant that sets a memory key itself is there to measure its cost.
    defaults = get_memory_defaults(model.get_defaults()["train.checkpointing"])
    hashed_values = {key: value for key, value in defaults.items() if key not in changes}
    return Variant(name, dict(changes), config, trained_on, hash_weights(config.paint, model, adapter), hashed_values)
