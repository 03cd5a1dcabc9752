"""Write an adapter in the form that other tools load."""

import logging
import re
from contextlib import ExitStack
from pathlib import Path

from torch import Tensor

from longpaint.core.errors import LongpaintError
from longpaint.media.output import check_not_input, lock_output, open_output
from longpaint.models.conditioning.strategies import build_conditioning
from longpaint.models.expert_names import EXPERTS
from longpaint.models.lora.adapter import ADAPTER_FILE, EXTRA_INPUT_SUFFIX, Adapter
from longpaint.models.tensor_files import write_safetensors
from longpaint.sampling.schedules import convert_sigma_to_strength

TOOL_SHIFTS = {"DiffSynth": 5, "ComfyUI": 8}
"""Their default shifts for Wan."""
PORTABLE_NAMES = {
    "attn1": "self_attn",
    "attn2": "cross_attn",
    "to_out.0": "o",
    "to_q": "q",
    "to_k": "k",
    "to_v": "v",
    "net.0.proj": "0",
    "net.2": "2",
}


def export_adapter(path: str | Path, out: str | Path, overwrite: bool = False) -> Path:
    """Write a `masked-latent` or `zeroed-latent` Wan adapter as a LoRA that diffusers, ComfyUI and DiffSynth load.

    Args:
        path: An adapter file or training run directory.
        out: The .safetensors file to write. For Wan 2.2 A14B, two files are written, with `_high_noise` and
            `_low_noise` added to this name.
        overwrite: Replace `out` if it exists.

    Returns:
        `out`, or the high-noise expert's file.
    """
    path, out = Path(path), Path(out)
    adapter = Adapter.load(path)
    if not adapter.record.base.startswith("Wan 2."):
        raise LongpaintError(f"{path} cannot run in other tools: they lack {adapter.record.base.split()[0]}'s codec")
    if adapter.record.conditioning not in ("masked-latent", "zeroed-latent"):
        raise LongpaintError(
            f"{path} cannot run in other tools: it needs {_describe_requirement(adapter)}; "
            "train with --train.conditioning masked-latent"
        )
    files = _split_by_expert(adapter.weights, out)
    if outside := [name for weights in files.values() for name in weights if not name.startswith("blocks.")]:
        raise LongpaintError(
            f"{path} adapts {outside[0].partition('.lora_')[0]}, which has no portable name; "
            "remove it from train.target_modules"
        )
    pattern = re.compile("|".join(map(re.escape, PORTABLE_NAMES)))
    with ExitStack() as stack:  # either both experts' files are written, or neither
        for file, weights in files.items():
            check_not_input(file, [path, path / ADAPTER_FILE])
            stack.enter_context(lock_output(file))
            renamed = {
                "diffusion_model." + pattern.sub(lambda match: PORTABLE_NAMES[match[0]], name): value
                for name, value in weights.items()
            }
            write_safetensors(stack.enter_context(open_output(file, overwrite)), renamed, {"format": "pt"})
    first_file, *other_files = files
    second_file = f" The low-noise expert's LoRA is {other_files[0]}." if other_files else ""
    logging.getLogger(__name__).warning(_describe_usage(adapter) + second_file)
    return first_file


def _describe_usage(adapter: Adapter) -> str:
    """Other tools apply their shift to the strength, so the strength that starts at σ differs among them."""
    sigma = adapter.record.start_sigma or build_conditioning(adapter.record.conditioning).start_sigma
    strengths = [
        f"{convert_sigma_to_strength(sigma, shift):.2f} in {tool} (shift {shift})"
        for tool, shift in TOOL_SHIFTS.items()
    ]
    zeroed = ", with the hole's latents set to zero," if adapter.record.conditioning == "zeroed-latent" else ""
    return f"Sample from the masked video{zeroed} at σ = {sigma}: a denoising strength of {' or '.join(strengths)}."


def _split_by_expert(weights: dict[str, Tensor], out: Path) -> dict[Path, dict[str, Tensor]]:
    files = {
        out.with_stem(f"{out.stem}_{expert}"): {
            name.removeprefix(f"{expert}."): value for name, value in weights.items() if name.startswith(expert)
        }
        for expert in EXPERTS
    }
    return {file: expert_weights for file, expert_weights in files.items() if expert_weights} or {out: weights}


def _describe_requirement(adapter: Adapter) -> str:
    if any(name.endswith(EXTRA_INPUT_SUFFIX) for name in adapter.weights):
        return "extra input channels"
    return "known latents kept clean" if adapter.record.conditioning == "in-place" else "its own conditioning class"
