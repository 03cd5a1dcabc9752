"""Runs a model's transformer for painting and training: device placement, compilation, checkpointing, sharding."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from longpaint.core.devices import HOST
from longpaint.core.errors import LongpaintError
from longpaint.core.plugins import check_result_shape, describe_plugin, is_built_in
from longpaint.models import kernels
from longpaint.models.acceleration import check_quantization, offload_blocks, quantize_block
from longpaint.models.conditioning.base import Conditioning
from longpaint.models.conditioning.inputs import ConditioningInputs
from longpaint.models.geometry import LatentGeometry
from longpaint.models.settings import ModelConfig


class BackboneOwner(Protocol):
    """The part of a `VideoModel` that its backbone uses."""

    config: ModelConfig
    geometry: LatentGeometry
    device: torch.device
    dtype: torch.dtype

    def predict_velocity(self, transformer: Any, latents: Tensor, sigma: Tensor, prompts: Sequence[str]) -> Tensor: ...


class Backbone:
    """Offloading, quantization, compilation, checkpointing and sharding apply to `transformer.blocks`, if any."""

    def __init__(self, model: BackboneOwner, transformer: Any) -> None:
        self.model, self.transformer = model, transformer.eval().requires_grad_(False)
        self._block_lists = [list(getattr(transformer, name, [])) for name in ("vace_blocks", "blocks")]
        self.blocks: list[nn.Module] = [block for blocks in self._block_lists for block in blocks]
        """In execution order."""
        self.is_training = self._should_compile = False
        self._planned_pass_count, self._painting_stack = 0, ExitStack()
        self.move_to_device()

    def compute_velocity(
        self, x: Tensor, sigma: Tensor, inputs: ConditioningInputs, conditioning: Conditioning, prompts: Sequence[str]
    ) -> Tensor:
        """Return dx/dσ for latents `x` (B, C, t, h, w) at noise levels `sigma` (B,), with one prompt each."""
        broadcast_sigma = sigma.view(-1, 1, 1, 1, 1)
        prediction = self.run_transformer(self.prepare_arguments(conditioning, x, sigma, inputs), sigma, prompts)
        if (shape := getattr(prediction, "shape", None)) != x.shape:
            raise LongpaintError(
                f"model: {describe_plugin(self.model)} must predict a velocity of shape {tuple(x.shape)}, "
                f"not {type(prediction).__name__ if shape is None else tuple(shape)}"
            )
        velocity = conditioning.compute_velocity(prediction.float(), x, broadcast_sigma, inputs)
        return check_result_shape(conditioning.compute_velocity, velocity, x.shape)

    def prepare_arguments(
        self, conditioning: Conditioning, x: Tensor, sigma: Tensor, inputs: ConditioningInputs
    ) -> dict[str, Tensor]:
        """Call `conditioning.prepare_inputs` for `sigma` (B,), and validate a plugin's result."""
        arguments = conditioning.prepare_inputs(x, sigma.view(-1, 1, 1, 1, 1), inputs)
        if not is_built_in(type(conditioning)):
            shape = (len(x), x.shape[1] + conditioning.count_extra_channels(self.model.geometry), *x.shape[2:])
            if not isinstance(arguments, dict) or getattr(arguments.get("hidden_states"), "shape", None) != shape:
                raise LongpaintError(
                    f"{describe_plugin(conditioning.prepare_inputs)} must return a dict whose 'hidden_states' has "
                    f"shape {shape}, with the channels of x and of count_extra_channels"
                )
        return arguments

    def compute_branch_velocities(
        self,
        x: Tensor,
        sigma: Tensor,
        inputs: ConditioningInputs,
        conditioning: Conditioning,
        prompts: Sequence[str],
        token_weights: Tensor,
    ) -> tuple[Tensor, int]:
        """Return one video's velocity under each prompt, and the FLOP count.

        `token_weights` (rows, columns) is each token's weight in attention. The velocity may be wrong where it is 0.
        """
        velocities = [self.compute_velocity(x, sigma, inputs, conditioning, [prompt]) for prompt in prompts]
        grid = (x.shape[2], token_weights.shape[0], token_weights.shape[1])
        return torch.cat(velocities), len(prompts) * self.count_flops(grid)

    def run_transformer(self, arguments: dict[str, Tensor], sigma: Tensor, prompts: Sequence[str]) -> Tensor:
        with torch.autocast(self.model.device.type, torch.bfloat16, self.model.dtype == torch.bfloat16):
            return self.model.predict_velocity(self.transformer, arguments["hidden_states"], sigma, prompts)

    def count_flops(self, grid: tuple[int, int, int]) -> int:
        """Count the blocks' matrix products in one pass over a token grid, a multiply-add as two. 0 means unknown."""
        return 0

    def count_parameters(self) -> int:
        return sum(weight.numel() for name, weight in self.transformer.named_parameters() if ".lora_" not in name)

    def move_to_device(self) -> None:
        """Move all but the blocks, which painting may offload."""

        def move_module(module: nn.Module) -> None:
            if module not in self.blocks:
                module._apply(lambda tensor: tensor.to(self.model.device), recurse=False)
                for child in module.children():
                    move_module(child)

        move_module(self.transformer)
        for block in self.blocks:
            kernels.select_linear_layers(block, self.model.device)

    def plan_passes(self, count: int) -> None:
        """Record how many forward passes the current job makes, which determines whether compiling it saves time."""
        if not (self.is_training and self._planned_pass_count):  # validation is part of the training job
            self._planned_pass_count = count

    def prepare_for_painting(self) -> ExitStack:
        """Apply the model's runtime settings. Close the result before LoRAs or weights change."""
        config, device = self.model.config, self.model.device
        self._painting_stack.close()
        if is_quantized := config.quantization != "none":
            check_quantization(config.quantization, device, self.model.dtype)
        with ExitStack() as stack:
            self._install_block_runners(stack)
            for block in self.blocks:
                if is_quantized:
                    quantize_block(block, config.quantization, device, stack)
                block.to(HOST if config.offload else device)
            if config.offload and self.blocks:
                offload_blocks(self.blocks, device, stack)
            self._painting_stack = stack.pop_all()
        return self._painting_stack

    @contextmanager
    def enable_training(self, checkpoint_fraction: float, shard: bool = False) -> Iterator[None]:
        """Keep every block on the device, and checkpoint this fraction of them. Sharding cannot be undone."""
        self._painting_stack.close()
        for block in self.blocks:
            block.to(self.model.device)
            if shard:
                _shard_frozen_matrices(block, self.model.device)
        checkpointed_blocks = self.blocks[: math.ceil(checkpoint_fraction * len(self.blocks))]
        use_checkpointing = checkpointed_blocks and hasattr(self.transformer, "enable_gradient_checkpointing")
        if use_checkpointing:
            self.transformer.enable_gradient_checkpointing(
                lambda block, *x: (
                    checkpoint(block, *x, use_reentrant=False) if block in checkpointed_blocks else block(*x)
                )
            )
        self.is_training = True
        try:
            with ExitStack() as stack:
                self._install_block_runners(stack)
                yield
        finally:
            self.is_training = False
            if use_checkpointing:
                self.transformer.disable_gradient_checkpointing()

    def _install_block_runners(self, stack: ExitStack) -> None:
        """`Module.compile` would also trace the hooks of offloading and sharding, so only `forward` is compiled."""
        self._should_compile, self._planned_pass_count = bool(self.model.config.compile), 0
        for block in self.blocks:
            stack.callback(vars(block).pop, "forward", None)
        # A first block's input has another batch size or needs no gradient, so it would need a graph of its own.
        for block in (block for blocks in self._block_lists for block in blocks[1:]):
            vars(block)["forward"] = partial(self._run_block, block)

    def _run_block(self, block: nn.Module, *args: Any, **kwargs: Any) -> Any:
        forward = type(block).forward
        if not self._should_compile:
            return forward(block, *args, **kwargs)
        # Unless the user asked for it, a failed compilation (no Triton, no C compiler) only logs a warning.
        # Symbolic floats, such as a norm's `eps`, would make torch trace the block twice.
        with torch._dynamo.config.patch(suppress_errors=self.model.config.compile is None, specialize_float=True):
            return _compile_function(forward)(block, *args, **kwargs)


@cache
def _compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Shapes are dynamic, because token counts vary with the window, the focus and the prompt."""
    return torch.compile(function, dynamic=True)


def _shard_frozen_matrices(block: nn.Module, device: torch.device) -> None:
    """FSDP shards the frozen matrices. The small trained weights stay replicated, and DDP synchronizes them."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    replicated = {weight for name, weight in block.named_parameters() if weight.ndim != 2 or ".lora_" in name}
    mesh = init_device_mesh(device.type, (torch.distributed.get_world_size(),))
    fully_shard(block, mesh=mesh, reshard_after_forward=True, ignored_params=replicated)


def cast_transformer(transformer: Any, dtype: torch.dtype) -> Any:
    """Cast as `from_pretrained` does. A plain `.to` would also round the timestep and rotary tables."""
    for name, weight in transformer.named_parameters():
        keeps_float32 = set(name.split(".")) & set(transformer._keep_in_fp32_modules)
        weight.data = weight.data.to(torch.float32 if keeps_float32 else dtype)
    return transformer
