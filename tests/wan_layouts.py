"""Rewrite a model of `random_wan` in Wan's own layout or as ComfyUI's single files, with the same weights."""

import json
import re
import shutil

import diffusers
import torch
from safetensors.torch import load_file, save_file

from tests.random_wan import TINY_TRANSFORMER

TRANSFORMER_NAMES = [
    (r"condition_embedder\.time_embedder\.linear_1", "time_embedding.0"),
    (r"condition_embedder\.time_embedder\.linear_2", "time_embedding.2"),
    (r"condition_embedder\.text_embedder\.linear_1", "text_embedding.0"),
    (r"condition_embedder\.text_embedder\.linear_2", "text_embedding.2"),
    (r"condition_embedder\.time_proj", "time_projection.1"),
    (r"condition_embedder\.image_embedder\.norm1", "img_emb.proj.0"),
    (r"condition_embedder\.image_embedder\.ff\.net\.0\.proj", "img_emb.proj.1"),
    (r"condition_embedder\.image_embedder\.ff\.net\.2", "img_emb.proj.3"),
    (r"condition_embedder\.image_embedder\.norm2", "img_emb.proj.4"),
    (r"^scale_shift_table", "head.modulation"),
    (r"^proj_out", "head.head"),
    (r"(?<=\d\.)proj_in", "before_proj"),
    (r"(?<=\d\.)proj_out", "after_proj"),
    ("scale_shift_table", "modulation"),
    ("attn1", "self_attn"),
    ("attn2", "cross_attn"),
    (r"to_out\.0", "o"),
    (r"to_([qkv])", r"\1"),
    (r"add_([kv])_proj", r"\1_img"),
    ("norm_added_k", "norm_k_img"),
    (r"net\.(\d)(\.proj)?", r"\1"),
    ("norm2", "norm3"),
]
T5_NAMES = [
    ("^shared", "token_embedding"),
    (r"^encoder\.final_layer_norm", "norm"),
    (r"^encoder\.block", "blocks"),
    (r"layer\.(\d)\.layer_norm", lambda match: f"norm{int(match[1]) + 1}"),
    (r"layer\.0\.SelfAttention\.relative_attention_bias", "pos_embedding.embedding"),
    (r"layer\.0\.SelfAttention", "attn"),
    (
        r"layer\.1\.DenseReluDense\.(\w+)",
        lambda match: {"wi_0": "ffn.gate.0", "wi_1": "ffn.fc1", "wo": "ffn.fc2"}[match[1]],
    ),
]
VAE_NAMES = [
    (r"\.norm1", ".residual.0"),
    (r"\.conv1", ".residual.2"),
    (r"\.norm2", ".residual.3"),
    (r"\.conv2", ".residual.6"),
    ("conv_shortcut", "shortcut"),
    (r"mid_block\.resnets\.(\d)", lambda match: f"middle.{2 * int(match[1])}"),
    (r"mid_block\.attentions\.0", "middle.1"),
    ("conv_in", "conv1"),
    ("norm_out", "head.0"),
    ("conv_out", "head.2"),
    ("^quant_conv", "conv1"),
    ("^post_quant_conv", "conv2"),
    (r"upsamplers\.0|upsampler", "resnets.3"),
    ("downsampler", "resnets.2"),
]
VAE_BLOCK_NAMES = {
    "Wan2.1_VAE.pth": [
        ("down_blocks", "downsamples"),
        (r"up_blocks\.(\d)\.resnets\.(\d)", lambda match: f"upsamples.{4 * int(match[1]) + int(match[2])}"),
    ],
    "Wan2.2_VAE.pth": [(r"(down|up)_blocks\.(\d)\.resnets", r"\1samples.\2.\1samples")],
}
FULL_DEPTH_VAE = {"base_dim": 4}
"""The .pth files have no config, so only their width may differ from the published VAE's."""


def rename_weights(weights, replacements):
    for pattern, replacement in replacements:
        weights = {re.sub(pattern, replacement, name): value for name, value in weights.items()}
    return weights


def read_weights(directory):
    return {name: value for path in directory.glob("*.safetensors") for name, value in load_file(path).items()}


def save_original_transformer(directory, weights, config, shard_count=1):
    directory.mkdir(parents=True, exist_ok=True)
    weights = rename_weights(weights, TRANSFORMER_NAMES)
    suffixes = [f"-{index + 1:05}-of-{shard_count:05}" for index in range(shard_count)] if shard_count > 1 else [""]
    files = {
        name: f"diffusion_pytorch_model{suffixes[index % shard_count]}.safetensors"
        for index, name in enumerate(weights)
    }
    for file in set(files.values()):
        save_file({name: value for name, value in weights.items() if files[name] == file}, directory / file)
    if shard_count > 1:
        (directory / "diffusion_pytorch_model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    original_config = {
        "dim": config["num_attention_heads"] * config["attention_head_dim"],
        "num_heads": config["num_attention_heads"],
        "in_dim": config["in_channels"],
        "out_dim": config["out_channels"],
        **{key: config[key] for key in ("ffn_dim", "num_layers", "text_dim", "freq_dim", "eps")},
    }
    if "vace_layers" in config:
        original_config |= {"vace_layers": config["vace_layers"], "vace_in_dim": config["vace_in_channels"]}
    (directory / "config.json").write_text(json.dumps(original_config))


def save_original(source, directory):
    """Return a copy of `source` in Wan's own layout: shards, and a .pth VAE and T5."""
    config = json.loads((source / "transformer/config.json").read_text())
    experts = {"transformer": "high_noise_model", "transformer_2": "low_noise_model"}
    for name, subdirectory in (experts if (source / "transformer_2").exists() else {"transformer": ""}).items():
        save_original_transformer(directory / subdirectory, read_weights(source / name), config, shard_count=3)
    vae_file = "Wan2.2_VAE.pth" if config["out_channels"] == 48 else "Wan2.1_VAE.pth"
    torch.save(
        rename_weights(read_weights(source / "vae"), VAE_NAMES + VAE_BLOCK_NAMES[vae_file]), directory / vae_file
    )
    text_weights = rename_weights(read_weights(source / "text_encoder"), T5_NAMES)
    torch.save(text_weights, directory / "models_t5_umt5-xxl-enc-bf16.pth")
    shutil.copytree(source / "tokenizer", directory / "google/umt5-xxl")
    return directory


def read_single_file_weights(directory, prefix="model.diffusion_model."):
    """Return the weights of a diffusers transformer under ComfyUI's names."""
    return {prefix + name: value for name, value in rename_weights(read_weights(directory), TRANSFORMER_NAMES).items()}


def save_fun(directory, channels):
    """Save in Wan's own layout, and return a diffusers model with the same weights."""
    torch.manual_seed(channels)
    transformer = diffusers.WanTransformer3DModel(
        **TINY_TRANSFORMER, in_channels=channels, image_dim=1280, added_kv_proj_dim=24
    )
    save_original_transformer(directory, transformer.state_dict(), transformer.config)
    return transformer


def save_hub_cache(source, cache_directory, repository, commit="1" * 40):
    """Store `source` as a download of `repository` would."""
    root = cache_directory / f"models--{repository.replace('/', '--')}"
    snapshot = shutil.copytree(source, root / "snapshots" / commit)
    (root / "refs").mkdir()
    (root / "refs/main").write_text(commit)
    return snapshot
