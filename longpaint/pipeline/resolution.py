"""Resolve a config against its model and adapter, and hash the result."""

from pathlib import Path

from longpaint.core.hashing import compute_hash
from longpaint.core.plugins import list_code_hashes
from longpaint.core.settings import PluginChoice, Settings
from longpaint.models.base import VideoModel
from longpaint.models.conditioning.base import Conditioning
from longpaint.models.conditioning.strategies import LEGACY_START_SIGMA, MaskedLatent, build_conditioning
from longpaint.models.lora.adapter import Adapter
from longpaint.models.lora.formats import hash_lora
from longpaint.models.tensor_files import hash_tensors
from longpaint.pipeline.settings import PaintConfig, PromptSettings
from longpaint.sampling.sampler import STRATEGY_KINDS

WEIGHT_KEYS = ("model", "components", "device", "dtype", "vae_dtype", "adapter", "loras")
"""Keys that `hash_weights` replaces with content hashes."""
TEXT_KEYS = (*PromptSettings.get_fields(), "sampler.guidance", "sampler.low_noise_guidance", "sampler.guidance_until")
GUIDED_MODELS = ("wan-nano", "tempco-nano")
FAST_SETTINGS = {
    "sampler.focus": ("everywhere", {"name": "near", "margin": 2, "compensation": 0.75}),
    "prefill": ("flow", {"name": "flow", "sparse": True}),
}
"""Each value that `fast` replaces, and its replacement. The replacements were chosen on validation clips."""


def get_conditioning(model: VideoModel, adapter: Adapter | None) -> Conditioning:
    if not adapter:
        return model.get_default_conditioning()
    conditioning = build_conditioning(adapter.record.conditioning)
    if adapter.record.start_sigma:
        conditioning.start_sigma = adapter.record.start_sigma
    return conditioning


def resolve_config[T: Settings](config: T, model: VideoModel, conditioning: Conditioning) -> T:
    """Fill in the defaults of any config that has `PaintConfig`'s keys, and expand `fast`."""
    values = config.to_dict()
    # A prompt asks for new content, where a prefill would restore the old background.
    prefill = "none" if model.reads_text and (values["prompt"] or values["prompts"]) else "flow"
    defaults = {"negative_prompt": ""} | model.get_defaults()
    defaults |= {"sampler.start": conditioning.start_sigma, "prefill": prefill}
    if values["defaults_version"] == 1:
        defaults["negative_prompt"] = ""
        if type(conditioning) is MaskedLatent:
            defaults["sampler.start"] = LEGACY_START_SIGMA
    if values["sampler.strength"]:
        del defaults["sampler.start"]
    if values["sampler.guidance"]:  # it then applies to both experts, as in diffusers
        defaults.pop("sampler.low_noise_guidance", None)
    if values["defaults_version"] > 1 and (values["prefill"] or prefill) != "none":
        # Other weights may paint the hole better than the guide does.
        has_small_weights = values["model"] in GUIDED_MODELS and values["adapter"] == "default" and not values["loras"]
        defaults["static_camera"] = "background" if has_small_weights else "prefill"
    config = config.with_defaults(defaults)
    if not values["fast"]:
        return config
    changes = {key: fast for key, (exact, fast) in FAST_SETTINGS.items() if config.get_value(key) == exact}
    return config.updated(changes | {"fast": False})


def list_paint_plugins(config: PaintConfig) -> list[PluginChoice | None]:
    return [*(getattr(config.sampler, key) for key in STRATEGY_KINDS), config.prefill]


def hash_weights(config: PaintConfig, model: VideoModel, adapter: Adapter | None) -> str:
    """Hash the content of every weight file that the config names."""
    has_experts = model.expert_boundary is not None
    loras = [(hash_lora(Path(path), has_experts), strength) for path, strength in config.loras.items()]
    conditioning = adapter.record.conditioning if adapter else None
    adapter_hashes = adapter and (conditioning, hash_tensors(adapter.weights), *list_code_hashes([conditioning]))
    return compute_hash(model.hash_parts("codec", "transformer", "text"), adapter_hashes, loras)


def hash_paint_config(config: PaintConfig, model: VideoModel, weights_hash: str) -> str:
    """Return a hash that is equal only for configs that sample the same latents at the same cost."""
    ignored_keys = WEIGHT_KEYS if model.reads_text else WEIGHT_KEYS + TEXT_KEYS
    values = {key: value for key, value in config.to_hashed_dict().items() if key not in ignored_keys}
    return compute_hash(values, weights_hash, compute_hash(list_code_hashes(list_paint_plugins(config))))
