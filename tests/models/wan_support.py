"""A random Wan backbone in memory, and diffusers' unchanged forward pass as the reference for it."""

from contextlib import ExitStack
from types import SimpleNamespace

import diffusers
import torch

from longpaint.models.backbone import cast_transformer
from longpaint.models.lora.adapter import Adapter, AdapterRecord
from longpaint.models.settings import ModelConfig
from longpaint.models.wan.backbone import WanBackbone
from longpaint.models.wan.geometry import GEOMETRY
from longpaint.models.wan.text import pad_text_features

PROMPTS = ("a red cat", "blur")
TOKEN_WEIGHTS = torch.tensor([[1.0, 0, 3, 1], [0, 1, 1, 7.5], [1, 1, 0, 0]])
LORA_TARGETS = ("to_q", "to_k", "to_v", "to_out.0", "net.0.proj", "net.2")


class FixedArguments:
    """A conditioning that passes on the given transformer arguments."""

    def __init__(self, arguments):
        self.arguments = arguments

    def count_extra_channels(self, geometry):
        return 0

    def prepare_inputs(self, x, sigma, inputs):
        return {"hidden_states": x, **self.arguments}

    def compute_velocity(self, prediction, x, sigma, inputs):
        return prediction


def draw_normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def wrap_transformer(transformer, device, dtype, **settings):
    """Each character of a prompt is one random token."""

    def get_text(prompts):
        width = transformer.config.text_dim
        return pad_text_features([3 * draw_normal(len(prompt), width, seed=len(prompt)) for prompt in prompts])

    model = SimpleNamespace(config=ModelConfig(**settings), geometry=GEOMETRY, device=torch.device(device), dtype=dtype)
    return WanBackbone(model, transformer, get_text)


def create_backbone(family="t2v", device="cpu", dtype=torch.float32, head_dim=16, heads=2, **settings):
    torch.manual_seed(0)
    sizes = {"num_attention_heads": heads, "attention_head_dim": head_dim, "ffn_dim": 3 * head_dim, "num_layers": 3}
    sizes |= {"text_dim": 16, "freq_dim": 16}
    if family == "vace":
        transformer = diffusers.WanVACETransformer3DModel(**sizes, vace_layers=[0, 2], vace_in_channels=16)
    else:
        image_sizes = {"image_dim": 8, "added_kv_proj_dim": heads * head_dim} if family == "fun" else {}
        transformer = diffusers.WanTransformer3DModel(**sizes, **image_sizes)
    transformer = cast_transformer(transformer, dtype)
    return wrap_transformer(transformer.to(device) if device == "meta" else transformer, device, dtype, **settings)


def create_lora(backbone, seed=0, rank=4):
    weights = {}
    for name, layer in backbone.transformer.named_modules():
        if name.endswith(LORA_TARGETS) and "blocks." in name:
            for factor, shape in (("A", (rank, layer.in_features)), ("B", (layer.out_features, rank))):
                values = draw_normal(*shape, seed=1000 * seed + len(weights))
                weights[f"{name}.lora_{factor}.weight"] = values / (2 * layer.in_features**0.5)
    return Adapter(AdapterRecord("masked-latent", rank, "random"), weights)


def create_inputs(backbone, frame_count=2, batch_size=1, **arguments):
    """Return the first four arguments of `compute_velocity`, for a grid of 3x4 tokens."""
    device = backbone.model.device
    x = draw_normal(batch_size, 16, frame_count, 6, 8).to(device)
    if hasattr(backbone.transformer, "vace_blocks"):
        arguments["control_hidden_states"] = x.flip(1)
    return x, torch.full((batch_size,), 0.6, device=device), None, FixedArguments(arguments)


@torch.no_grad()
def predict_branches(backbone, token_weights=None, frame_count=2, **arguments):
    token_weights = torch.ones(3, 4) if token_weights is None else token_weights
    inputs = create_inputs(backbone, frame_count, **arguments)
    return backbone.compute_branch_velocities(*inputs, PROMPTS, token_weights)[0]


@torch.no_grad()
def compute_reference(backbone, token_weights=None, frame_count=2, **arguments):
    """Run diffusers' own processors on all tokens and all padding, with `token_weights` as an attention bias."""
    model, inputs = backbone.model, create_inputs(backbone, frame_count, **arguments)
    token_weights = (torch.ones(3, 4) if token_weights is None else token_weights).to(model.device)
    bias = token_weights.log().flatten().repeat(frame_count).view(1, 1, 1, -1).to(model.dtype)
    with ExitStack() as stack:
        for block in backbone.blocks:
            block.to(model.device)
            stack.enter_context(block.attn1.register_forward_pre_hook(lambda _, x: (*x[:2], bias, x[3])))
        velocities = torch.cat([backbone.compute_velocity(*inputs, [prompt]) for prompt in PROMPTS])
    return velocities * (token_weights > 0).repeat_interleave(2, 0).repeat_interleave(2, 1)


@torch.enable_grad()
def compute_gradients(backbone, adapter):
    for block in backbone.blocks:
        block.to(backbone.model.device)
    velocity = backbone.compute_velocity(*create_inputs(backbone, batch_size=2), PROMPTS)
    gradients = torch.autograd.grad(velocity.square().mean(), list(adapter.parameters.values()))
    return torch.cat([gradient.flatten() for gradient in gradients])


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())
