"""Linear layers, GELU and attention that select the fastest CPU kernel, and attention with weighted keys.

On AMD's CPUs with AVX-512, torch's float32 products (MKL's) run at half the speed of its convolutions (oneDNN's).
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_CPU_CAPABILITIES: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()  # new in torch 2.11
IS_CONVOLUTION_FASTER = bool(_CPU_CAPABILITIES.get("avx512_f") and _CPU_CAPABILITIES.get("sse4a"))
"""Only AMD's CPUs have SSE4a."""
MIN_INPUT_ELEMENTS, MIN_OUTPUT_FEATURES = 20_480, 32
"""Below these sizes, torch does not use oneDNN for the convolution, or it is no faster."""
MAX_SCORES_PER_CHUNK = 2_000_000
"""Attention scores are computed in chunks of this many elements, which fit in the CPU's cache."""
MAX_UNFUSED_TRAINING_KEYS = 512
"""The backward pass of torch's fused CPU attention is slow, but with more keys its lower memory use matters."""
GELU_CHUNK_ELEMENTS = 131_072
GPU_HEAD_ALIGNMENT = 8
"""Flash, cuDNN and memory-efficient attention need a head dimension that is a multiple of this."""


def _should_use_convolution(input_elements: int, output_features: int) -> bool:
    is_large = input_elements > MIN_INPUT_ELEMENTS and output_features >= MIN_OUTPUT_FEATURES
    return IS_CONVOLUTION_FASTER and is_large and not torch.is_autocast_enabled("cpu")


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not (x.is_cpu and x.dtype == torch.float32 and _should_use_convolution(x.numel(), len(weight))):
        return F.linear(x, weight, bias)
    image = x.reshape(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)
    # The stride has no effect at height 1, but with stride 1 torch dispatches to MKL instead of oneDNN.
    products = F.conv2d(image, weight[:, :, None, None], bias, stride=(2, 1))
    return products.permute(0, 2, 3, 1).contiguous().view(*x.shape[:-1], -1)


def apply_gelu_(x: Tensor) -> Tensor:
    """Apply GELU's tanh form in place to `x` (tokens, width). On a CPU, sigmoid is much faster than tanh."""
    if not (x.is_cpu and x.dtype == torch.float32):
        return torch.ops.aten.gelu_(x, approximate="tanh")
    linear_coefficient = torch.tensor(math.sqrt(8 / math.pi))
    cubic_coefficient = 0.044715 * math.sqrt(8 / math.pi)
    for chunk in x.split(max(1, GELU_CHUNK_ELEMENTS // x.shape[1])):
        chunk.mul_(torch.addcmul(linear_coefficient, chunk, chunk, value=cubic_coefficient).mul_(chunk).sigmoid_())
    return x


def compute_attention(
    queries: Tensor, keys: Tensor, values: Tensor, log_weights: Tensor | None = None, backend: str | None = None
) -> Tensor:
    """Inputs and output are (B, tokens, heads, head_dim).

    A key with weight w in `log_weights` (keys,) counts as w copies of it. `backend` names one of diffusers' backends.
    """
    head_dim = queries.shape[3]
    scale = head_dim**-0.5
    if log_weights is not None:
        queries, keys = _append_weight_channels(queries.to(values.dtype), keys.to(values.dtype), log_weights)
        values = F.pad(values, (0, keys.shape[3] - head_dim))  # fused kernels need equal head dimensions
    if backend:
        from diffusers.models.attention_dispatch import dispatch_attention_fn

        return dispatch_attention_fn(queries, keys, values, scale=scale, backend=backend)[..., :head_dim]
    query_count, key_count = queries.shape[1], keys.shape[1]
    queries, keys, values = (tensor.transpose(1, 2) for tensor in (queries, keys, values))
    requires_grad = queries.requires_grad or values.requires_grad
    is_eager_cpu = queries.is_cpu and not torch.compiler.is_compiling()
    if is_eager_cpu and requires_grad and key_count <= MAX_UNFUSED_TRAINING_KEYS:
        result = (queries * scale @ keys.mT).softmax(-1) @ values
    elif (
        is_eager_cpu
        and not requires_grad
        and _should_use_convolution(min(query_count, key_count) * head_dim, key_count)
    ):
        heads = zip(queries.flatten(0, 1), keys.flatten(0, 1), values.flatten(0, 1), strict=True)
        result = torch.stack([_compute_head_attention(*head, scale) for head in heads]).view(queries.shape)
    else:
        result = F.scaled_dot_product_attention(queries, keys, values, scale=scale)
    return result.transpose(1, 2)[..., :head_dim]


def compute_attention_probabilities(queries: Tensor, keys: Tensor, log_weights: Tensor | None) -> Tensor:
    """Return the probabilities (B, queries, heads, keys) that `compute_attention` averages values with."""
    scale = queries.shape[3] ** -0.5
    if log_weights is not None:
        queries, keys = _append_weight_channels(queries, keys, log_weights)
    scores = torch.einsum("bqhd,bkhd->bqhk", queries.float(), keys.float() * scale)
    return scores.softmax(3).to(queries.dtype)


def count_weighted_channels(head_dim: int, device: torch.device, dtype: torch.dtype) -> int:
    """Return the head dimension that a kernel receives if the keys have weights."""
    channel_count = head_dim + (1 if dtype == torch.float32 else 2)
    return channel_count if device.type == "cpu" else channel_count + -channel_count % GPU_HEAD_ALIGNMENT


def _append_weight_channels(queries: Tensor, keys: Tensor, log_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Add channels whose scaled product is `log_weights`, because flash kernels accept no attention bias."""
    head_dim = keys.shape[3]
    extra_count = count_weighted_channels(head_dim, keys.device, keys.dtype) - head_dim
    products = log_weights.float() * head_dim**0.5
    # One bfloat16 channel would change a weight by up to 2%, so the first holds a multiple of 0.5, which is exact in
    # bfloat16 below 128, and the second the remainder. Inductor would remove a cast to bfloat16 and back.
    rounded = products if extra_count == 1 else (2 * products).round() / 2
    channels = torch.stack([rounded, products - rounded], 1).to(keys.dtype)
    channels = F.pad(channels, (0, extra_count - 2))[None, :, None].expand(*keys.shape[:3], -1)
    return F.pad(queries, (0, extra_count), value=1), torch.cat([keys, channels], 3)


def _compute_head_attention(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """Computes in float32, as the fused kernel does."""
    query_chunks = (queries.float() * scale).tensor_split(math.ceil(len(queries) * len(keys) / MAX_SCORES_PER_CHUNK))
    keys, values = keys.float().contiguous(), values.float().T.contiguous()
    scores = (apply_linear(chunk, keys) for chunk in query_chunks)
    return torch.cat([apply_linear(torch.softmax(chunk, 1, out=chunk), values) for chunk in scores]).to(queries.dtype)


class _ConvolutionLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        is_quantized = type(self.weight) is not nn.Parameter
        return (F.linear if is_quantized else apply_linear)(input, self.weight, self.bias)


def select_linear_layers(module: nn.Module, device: torch.device) -> None:
    """Install the CPU's linear layers in `module`, or restore torch's for another device."""
    for layer in module.modules():
        if type(layer) in (nn.Linear, _ConvolutionLinear):
            layer.__class__ = _ConvolutionLinear if device.type == "cpu" else nn.Linear
