"""Tiny networks whose weights depend only on their names, not on a library's default initialization."""

import math
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

from tests.golden.support import create_rng

TRANSFORMER_ARGUMENTS = {
    "num_attention_heads": 2,
    "attention_head_dim": 12,
    "ffn_dim": 32,
    "num_layers": 2,
    "text_dim": 16,
    "freq_dim": 16,
}


def create_weight(name, shape):
    """Scaled to preserve the variance of activations, so that the output depends on every input."""
    values = create_rng(name).standard_normal(tuple(shape))
    if name.endswith(("gamma", "running_var")) or (name.endswith("weight") and len(shape) == 1):
        values = 1 + 0.1 * values
    else:
        values *= 0.1 if len(shape) < 2 else 1 / math.sqrt(math.prod(shape[1:]))
    return np.asarray(values, np.float32)


@torch.no_grad()
def randomize_parameters(module):
    for name, parameter in module.named_parameters():
        parameter.copy_(torch.from_numpy(create_weight(name, parameter.shape)))
    return module


def save_wan(directory, vace=False):
    """Write a Wan T2V or VACE model in diffusers' layout."""
    import diffusers
    import transformers

    directory = Path(directory)
    vae = randomize_parameters(diffusers.AutoencoderKLWan(base_dim=4, dim_mult=[1, 1, 2, 2], num_res_blocks=1))
    vae.save_pretrained(directory / "vae")
    pieces = ["<pad>", "</s>", "<unk>", "▁", *"abcdefghijklmnopqrstuvwxyzA.,&"]
    tokenizer = transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    tokenizer.save_pretrained(directory / "tokenizer")
    config = transformers.UMT5Config(vocab_size=len(pieces), d_model=16, d_kv=4, d_ff=16, num_layers=1, num_heads=2)
    randomize_parameters(transformers.UMT5EncoderModel(config)).save_pretrained(directory / "text_encoder")
    if vace:
        transformer = diffusers.WanVACETransformer3DModel(
            **TRANSFORMER_ARGUMENTS, vace_layers=[0, 1], vace_in_channels=96
        )
    else:
        transformer = diffusers.WanTransformer3DModel(**TRANSFORMER_ARGUMENTS)
    with torch.no_grad():
        # Strong self-attention makes a latent depend on its window. Otherwise all joins give the same frames.
        for block in randomize_parameters(transformer).blocks:
            block.attn1.norm_q.weight.mul_(3)
            block.scale_shift_table[:, 2] = 1
    transformer.save_pretrained(directory / "transformer")
    return str(directory)


def save_loras():
    """Write one LoRA with ComfyUI's key names, `alpha` and `diff` keys, and one with diffusers' key names."""
    comfyui_shapes = {
        "blocks.0.self_attn.q.lora_down.weight": (2, 24),
        "blocks.0.self_attn.q.lora_up.weight": (24, 2),
        "blocks.1.ffn.0.lora_down.weight": (4, 24),
        "blocks.1.ffn.0.lora_up.weight": (32, 4),
        "blocks.1.ffn.0.diff_b": (32,),
        "blocks.0.self_attn.norm_k.diff": (24,),
        "blocks.1.diff_m": (1, 6, 24),
    }
    weights = {name: create_weight(name, shape) for name, shape in comfyui_shapes.items()}
    weights["blocks.1.ffn.0.alpha"] = np.array(1, np.float32)
    save_file({f"diffusion_model.{name}": value for name, value in weights.items()}, "comfyui.safetensors")
    diffusers_shapes = {
        "transformer.blocks.0.attn1.to_q.lora_A.weight": (3, 24),
        "transformer.blocks.0.attn1.to_q.lora_B.weight": (24, 3),
    }
    save_file({name: create_weight(name, shape) for name, shape in diffusers_shapes.items()}, "diffusers.safetensors")


def save_alexnet(path):
    shapes = {0: (64, 3, 11, 11), 3: (192, 64, 5, 5), 6: (384, 192, 3, 3), 8: (256, 384, 3, 3), 10: (256, 256, 3, 3)}
    weights = {}
    for index, shape in shapes.items():
        for name, size in ((f"features.{index}.weight", shape), (f"features.{index}.bias", shape[:1])):
            weights[name] = create_weight(name, size)
    save_file(weights, path)
    return str(path)


def save_clip_model(directory):
    import transformers

    letters = "abcdefghijklmnopqrstuvwxyz"
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer({token: index for index, token in enumerate(tokens)}, [])
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.CLIPConfig(
        text_config={**sizes, "vocab_size": len(tokens), "bos_token_id": 52, "eos_token_id": 53},
        vision_config={**sizes, "image_size": 32, "patch_size": 16},
        projection_dim=8,
    )
    model = randomize_parameters(transformers.CLIPModel(config))
    with torch.no_grad():  # clip_score clamps a negative cosine to 0
        model.text_projection.weight.copy_(model.visual_projection.weight)
        model.text_model.final_layer_norm.bias.fill_(2)
        model.vision_model.post_layernorm.bias.fill_(2)
    model.save_pretrained(directory)
    image_processor = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    transformers.CLIPProcessor(image_processor, tokenizer).save_pretrained(directory)
    return str(directory)


def save_i3d(path):
    layers = {"Conv3d_1a_7x7": (3, 4, 7), "Conv3d_2b_1x1": (4, 4, 1), "Conv3d_2c_3x3": (4, 16, 3)}
    for block in ("3b", "3c", "4b", "4c", "4d", "4e", "4f", "5b", "5c"):
        layers |= {f"Mixed_{block}.{branch}": (16, 4, 1) for branch in ("b0", "b1a", "b2a", "b3b")}
        layers |= {f"Mixed_{block}.{branch}": (4, 4, 3) for branch in ("b1b", "b2b")}
    weights = {}
    for layer, (input_count, output_count, kernel_size) in layers.items():
        name = f"{layer}.conv3d.weight"
        weights[name] = math.sqrt(2) * create_weight(name, (output_count, input_count, *[kernel_size] * 3))
        for statistic in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{layer}.bn.{statistic}"] = create_weight(f"{layer}.bn.{statistic}", (output_count,))
    torch.save({name: torch.from_numpy(value) for name, value in weights.items()}, path)
    return str(path)
