"""The backbone of the ADiT."""

import math
from collections.abc import Sequence

from torch import Tensor

from longpaint.models.backbone import Backbone
from longpaint.models.wavelet.geometry import GEOMETRY


class AditBackbone(Backbone):
    def run_transformer(self, arguments: dict[str, Tensor], sigma: Tensor, prompts: Sequence[str]) -> Tensor:
        """The ADiT predicts clean latents, which are converted to a velocity."""
        x = arguments["hidden_states"][:, : GEOMETRY.channels]
        return (x - super().run_transformer(arguments, sigma, prompts)) / sigma.view(-1, 1, 1, 1, 1)

    def count_flops(self, grid: tuple[int, int, int]) -> int:
        flops = 0
        for block in self.transformer.blocks:
            (box_count, box_size), width = block.attention.scope.measure_boxes(grid), block.expand.in_features
            flops += (
                2
                * width
                * (math.prod(grid) * (4 * width + 2 * block.expand.out_features) + 2 * box_count * box_size**2)
            )
        return flops
