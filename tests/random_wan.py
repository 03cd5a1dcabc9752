"""Wan models with random weights, saved in diffusers' layout."""

import json

import diffusers
import torch
import transformers

from longpaint.models.wan.components import TI2V_VAE_CONFIG
from longpaint.models.wan.model import ARCHITECTURES

TINY_TRANSFORMER = {
    "num_attention_heads": 2,
    "attention_head_dim": 12,
    "ffn_dim": 32,
    "num_layers": 2,
    "text_dim": 16,
    "freq_dim": 16,
}
TINY_VAE = {"base_dim": 4, "dim_mult": [1, 1, 2, 2], "num_res_blocks": 1}
TINY_TI2V_VAE = TI2V_VAE_CONFIG | {"z_dim": 48, "base_dim": 4, "decoder_base_dim": 8}


def save_components(directory, text_dim=TINY_TRANSFORMER["text_dim"], vae=TINY_VAE, seed=0):
    torch.manual_seed(seed)
    diffusers.AutoencoderKLWan(**vae).save_pretrained(directory / "vae")
    pieces = ["<pad>", "</s>", "<unk>", "▁", *"abcdefghijklmnopqrstuvwxyzA.,&"]
    transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0).save_pretrained(
        directory / "tokenizer"
    )
    config = transformers.UMT5Config(
        vocab_size=len(pieces), d_model=text_dim, d_kv=4, d_ff=16, num_layers=1, num_heads=2
    )
    transformers.UMT5EncoderModel(config).save_pretrained(directory / "text_encoder")


def save_t2v(directory, seed=0):
    save_components(directory, seed=seed)
    diffusers.WanTransformer3DModel(**TINY_TRANSFORMER).save_pretrained(directory / "transformer")
    return directory


def save_vace(directory):
    save_components(directory)
    transformer = diffusers.WanVACETransformer3DModel(**TINY_TRANSFORMER, vace_layers=[0, 1], vace_in_channels=96)
    transformer.save_pretrained(directory / "transformer")
    return directory


def save_a14b(directory, boundary=0.875, vae=TINY_VAE, **transformer):
    save_components(directory, vae=vae)
    for name in ("transformer", "transformer_2"):
        diffusers.WanTransformer3DModel(**TINY_TRANSFORMER | transformer).save_pretrained(directory / name)
    (directory / "model_index.json").write_text(json.dumps({"boundary_ratio": boundary}))
    return directory


def save_ti2v(directory):
    save_components(directory, vae=TINY_TI2V_VAE)
    transformer = diffusers.WanTransformer3DModel(
        **TINY_TRANSFORMER | {"num_attention_heads": 1, "in_channels": 48, "out_channels": 48}
    )
    transformer.save_pretrained(directory / "transformer", max_shard_size="20KB")
    (directory / "model_index.json").write_text(json.dumps({"expand_timesteps": True, "transformer_2": [None, None]}))
    return directory


def save_full_size(directory, size):
    """Save the full-size VAE, and only the transformer's config: its weights are created in memory."""
    save_components(directory, text_dim=4096, vae={})
    with torch.device("meta"):
        diffusers.WanTransformer3DModel(**ARCHITECTURES[size]).save_config(directory / "transformer")
    return str(directory)


def create_full_size_transformer(size, dtype, device):
    """Allocate directly in `dtype` on `device`, because 14B in float32 and its cast copy would not fit."""
    from accelerate import init_empty_weights

    from longpaint.models.backbone import cast_transformer

    with init_empty_weights():
        transformer = cast_transformer(diffusers.WanTransformer3DModel(**ARCHITECTURES[size]), dtype)
    weights = {}
    for name, empty in transformer.state_dict().items():
        weight = torch.empty(empty.shape, dtype=empty.dtype, device=device)
        is_gain = "norm" in name and name.endswith("weight")
        weights[name] = weight.fill_(1) if is_gain else weight.uniform_(-0.02, 0.02)
    transformer.load_state_dict(weights, assign=True)
    return transformer
