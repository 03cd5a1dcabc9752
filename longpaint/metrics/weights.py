"""Locate and read the weights of metric networks, from a local path or a cached download."""

import hashlib
import io
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from longpaint.core.errors import LongpaintError, get_first_line
from longpaint.core.hub import fetch_file

VGG_REPOSITORY = "timm/vgg16.tv_in1k"
"""torchvision's ImageNet weights, as safetensors."""
ALEXNET_URL = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
CLIP_REPOSITORY = "laion/CLIP-ViT-B-32-laion2B-s34B-b79K"
CLIP_FILES = ("config.json", "preprocessor_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
DINO_REPOSITORY, DINO_FILES = "facebook/dinov2-small", ("config.json", "model.safetensors")
NETWORKS = {
    **{name: name for name in ("lpips", "lpips_alex", "clip", "dino", "vfid")},
    **{"tlpips": "lpips", "background_lpips": "lpips_alex", "box_clip": "clip", "fvd": "vfid"},
}
"""For each metric with a network, the key of `weights` that names it."""
LEGACY_MAGIC_NUMBER = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")
"""Part of the header of torch's pre-1.6 format, which torch 2.16 refuses under `weights_only=True`."""
TRUSTED_SHA256 = {
    "a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868",  # lpips: weights/v0.1/vgg.pth
    "df73285e35b22355a2df87cdb6b70b343713b667eddbda73e1977e0c860835c0",  # lpips: weights/v0.1/alex.pth
    "7be5be791159472b1fbf3c69796f7cb30dca7ad8466c2df70058c37116cdee02",  # torchvision: alexnet-owt-7be5be79.pth
    "2609088c2e8c868187c9921c50bc225329a9057ed75e76120e0b4a397a2c7538",  # ProPainter: i3d_rgb_imagenet.pt
}
"""The only files that may be unpickled with `weights_only=False`."""


def locate_weights(metric: str, local_paths: Mapping[Any, str]) -> Path:
    """Return the file or directory of this metric's weights, and download them if necessary."""
    network = NETWORKS[metric]
    hint = f"give a local copy as weights: {{{network}: PATH}}"
    if network in local_paths:
        if not Path(local_paths[network]).exists():
            raise LongpaintError(f"weights: {local_paths[network]} does not exist; check the path")
        return Path(local_paths[network])
    if network == "vfid":
        raise LongpaintError(f"{metric} needs I3D's i3d_rgb_imagenet.pt; {hint}")
    try:
        return _download_weights(network)
    except (LongpaintError, OSError, RuntimeError) as error:
        raise LongpaintError(f"{metric} needs its weights: {get_first_line(error)}; or {hint}") from None


def _download_weights(network: str) -> Path:
    if network == "lpips":
        return Path(str(fetch_file(VGG_REPOSITORY, "model.safetensors")))
    if network in ("clip", "dino"):
        repository, files = (CLIP_REPOSITORY, CLIP_FILES) if network == "clip" else (DINO_REPOSITORY, DINO_FILES)
        paths = [fetch_file(repository, file) for file in files]
        return Path(str(paths[0])).parent
    path = Path(torch.hub.get_dir(), "checkpoints", Path(ALEXNET_URL).name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(ALEXNET_URL, str(path), hash_prefix=path.stem.rpartition("-")[2], progress=False)
    return path


def load_transformers_model(model_class: Any, directory: Path, device: torch.device) -> Any:
    """Load a frozen float32 network. transformers would initialize missing weights randomly, so they are an error."""
    from transformers.utils import logging

    logging.disable_progress_bar()
    config_class = model_class.config_class
    try:
        if config_class.get_config_dict(directory)[0].get("model_type") != config_class.model_type:
            raise ValueError("it has no config.json of that architecture")
        model, report = model_class.from_pretrained(
            directory, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise LongpaintError(f"cannot load {model_class.__name__} from {directory}: {get_first_line(error)}") from None
    if report["missing_keys"]:
        raise LongpaintError(f"{directory} lacks {min(report['missing_keys'])}; give a {model_class.__name__}")
    return model.eval().requires_grad_(False).to(device)


def read_tensors(path: Path, prefix: str = "") -> dict[str, Tensor]:
    """Read the tensors whose names start with `prefix`, from safetensors or a torch file of tensors only."""
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                return {name: file.get_tensor(name) for name in file.keys() if name.startswith(prefix)}  # noqa: SIM118
        return {k: v for k, v in _load_torch_file(path).items() if k.startswith(prefix)}
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, IndexError, KeyError):
        raise LongpaintError(f"{path} is not a complete file of plain tensors; download it again") from None


def _load_torch_file(path: Path) -> Any:
    with path.open("rb") as file:
        header = file.read(32)
        if LEGACY_MAGIC_NUMBER not in header:
            return torch.load(path, "cpu", weights_only=True)
        content = header + file.read()  # read once, so that the unpickled bytes are the hashed bytes
    if hashlib.sha256(content).hexdigest() not in TRUSTED_SHA256:
        raise LongpaintError(
            f"{path} has torch's pre-1.6 format, which can execute code, and an unknown SHA-256; if you trust it, "
            "convert it with torch.save(torch.load(PATH, 'cpu', weights_only=False), NEW_PATH)"
        )
    return torch.load(io.BytesIO(content), "cpu", weights_only=False)
