"""Which weights to run, and where."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from longpaint.core.ranges import Range
from longpaint.core.settings import Plugin, Settings, Tag

RUNTIME_KEYS = ("offload", "compile", "attention", "quantization")
"""Keys that a backbone reads each time it starts to paint or train, so changing them needs no reload."""


class ModelConfig(Settings):
    """Configs that are equal in this section, apart from `RUNTIME_KEYS`, share one loaded model."""

    model: Plugin = "wan-nano"
    """wan-nano, tempco-nano, a Hugging Face id, a directory, a .safetensors file or your own VideoModel class."""
    components: str | None = None
    """The Wan model (a directory or Hugging Face id) whose VAE and text encoder to use, if not the model's own."""
    device: str = "auto"
    """auto, cpu, cuda or cuda:N."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """auto is bfloat16 for large models on a GPU, and otherwise float32."""
    vae_dtype: Annotated[Literal["auto", "float32", "bfloat16"], Tag.UNHASHED_DEFAULT] = "auto"
    """The precision of Wan's VAE. auto is float32, as in Wan's own pipelines; bfloat16 halves its memory."""
    offload: bool = False
    """Save GPU memory: painting keeps transformer blocks on the host, and training keeps activations there."""
    compile: Annotated[bool | None, Tag.UNHASHED_DEFAULT] = None
    """Compile the transformer's blocks. By default Wan's are compiled on a GPU, if the job is long enough to gain."""
    attention: Annotated[Literal["auto", "native", "cudnn", "flash", "sage"], Tag.UNHASHED_DEFAULT] = "auto"
    """Wan's self-attention kernel: native (torch's choice), cudnn, flash or sage, which is approximate.
    auto times the first three on the GPU."""
    quantization: Annotated[Literal["none", "fp8-weights", "fp8"], Tag.UNHASHED_DEFAULT] = "none"
    """For painting, with torchao: fp8-weights stores the blocks' weights in 8 bits, and fp8 also multiplies in them."""
    defaults_version: Annotated[int, Range(1, 2), Tag.UNHASHED] = 2
    """1 selects the defaults of longpaint 0.1.0. A resumed run keeps the version that it was started with."""

    @property
    def can_compile(self) -> bool:
        """diffusers offloads quantized weights with `swap_tensors`, which refuses tensors that a graph refers to."""
        return not self.offload or self.quantization == "none"

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.compile and not self.can_compile:
            raise ValueError("compile, offload and quantization cannot all be on; turn one off")
        return self
