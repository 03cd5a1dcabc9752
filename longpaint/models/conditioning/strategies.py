"""The built-in conditionings."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from longpaint.core.plugins import build_plugin, register
from longpaint.core.settings import PluginChoice
from longpaint.media.interpolation import interpolate_hole
from longpaint.models.codec import Codec
from longpaint.models.conditioning.base import Conditioning
from longpaint.models.conditioning.inputs import ConditioningInputs
from longpaint.models.geometry import LatentGeometry

LEGACY_START_SIGMA = 0.7
"""Where `masked-latent` starts in adapter formats 1 and 2, and with `defaults_version: 1`."""


def build_conditioning(choice: PluginChoice) -> Conditioning:
    return build_plugin(Conditioning, "train.conditioning", choice)


class Paste(Conditioning):
    """For a model without an adapter: known latents are re-noised to σ at every step.

    A velocity that points at their encoded value does exactly that, with any solver.
    """

    preserves_known = True

    def compute_velocity(self, prediction: Tensor, x: Tensor, sigma: Tensor, inputs: ConditioningInputs) -> Tensor:
        return torch.where(inputs.holes, prediction, (x - inputs.masked_latents) / sigma)


@register("concat")
class Concat(Conditioning):
    """The masked video and its mask enter through extra input channels."""

    def count_extra_channels(self, geometry: LatentGeometry) -> int:
        return geometry.channels + geometry.time_stride

    def prepare_inputs(self, x: Tensor, sigma: Tensor, inputs: ConditioningInputs) -> dict[str, Tensor]:
        return {"hidden_states": torch.cat([x, inputs.masked_latents, inputs.mask], dim=1)}


@register("in-place")
class InPlace(Paste):
    """The transformer gets clean latents where they are known, and noisy ones in the hole."""

    def prepare_inputs(self, x: Tensor, sigma: Tensor, inputs: ConditioningInputs) -> dict[str, Tensor]:
        return {"hidden_states": torch.where(inputs.holes, x, inputs.masked_latents)}


@register("masked-latent")
class MaskedLatent(Conditioning):
    """The transformer recovers the complete clip from the noised masked one, so sampling must start below σ = 1."""

    noises_target = False
    start_sigma = 0.92
    """The co-denoising authors' strength of 0.7, after their shift of 5."""


@register("zeroed-latent")
class ZeroedLatent(MaskedLatent):
    """As in the co-denoising authors' code: the hole's latents are zero, instead of an encoding of gray.

    Training zeroes them in the encoding of the complete clip, and painting in the encoding of the masked one.
    """

    needs_complete_latents = True

    def encode_training_inputs(
        self, codec: Codec, geometry: LatentGeometry, video: Tensor, mask: Tensor, latents: Tensor
    ) -> ConditioningInputs:
        return self._assemble_inputs(geometry, [latents], mask)

    def get_encoding_id(self) -> tuple[str, str]:
        videos_id, fold_id = super().get_encoding_id()
        return f"{videos_id}.zeroed", fold_id

    def _assemble_inputs(self, geometry: LatentGeometry, latents: Sequence[Tensor], mask: Tensor) -> ConditioningInputs:
        inputs = super()._assemble_inputs(geometry, latents, mask)
        return replace(inputs, masked_latents=inputs.masked_latents * ~inputs.holes.to(latents[0].device))


@register("residual")
class Residual(Paste, Concat):
    """The hole is interpolated from the colors around it, and the transformer predicts the residual.

    The part of the residual that is linear in x is computed in closed form (Karras et al., 2022). No noise then has
    to pass through the transformer, where a small one would turn it into block artifacts.
    """

    residual_std = 0.2

    def prepare_videos(self, masked_video: Tensor, mask: Tensor) -> list[Tensor]:
        frames, holes = (part.movedim(1, -1).flatten(0, 1).contiguous().cpu().numpy() for part in (masked_video, mask))
        filled = [
            interpolate_hole(frame, ~hole) if hole.any() else frame
            for frame, hole in zip(frames, holes[..., 0], strict=True)
        ]
        return [torch.from_numpy(np.stack(filled)).to(masked_video).unflatten(0, (len(mask), -1)).movedim(-1, 1)]

    def fill_hidden_frames(self, codec: Codec, inputs: ConditioningInputs) -> None:
        """A frame without known pixels has nothing to interpolate, so it repeats the nearest frame that has some."""
        is_hidden = (inputs.mask[0].amin((2, 3)) == 1).any(0)
        visible_indices = (~is_hidden).nonzero()[:, 0]

        @cache
        def encode_still_frame(latent_index: int, use_last_frame: bool) -> Tensor:
            frames = codec.decode(inputs.masked_latents[:, :, [latent_index, latent_index]], None)[0]
            return codec.encode(frames[:, :, -1 if use_last_frame else 1, None], None)[0][:, :, 0]

        for index in is_hidden.nonzero()[:, 0].tolist() if len(visible_indices) else ():
            nearest = int(visible_indices[(visible_indices - index).abs().argmin()])
            inputs.masked_latents[:, :, index] = encode_still_frame(nearest, nearest < index)
            inputs.mask[:, :, index] = inputs.holes[:, :, index] = False

    def prepare_inputs(self, x: Tensor, sigma: Tensor, inputs: ConditioningInputs) -> dict[str, Tensor]:
        estimate, _ = self._estimate_residual(x, sigma, inputs)
        return super().prepare_inputs(estimate * inputs.holes / self.residual_std, sigma, inputs)

    def compute_velocity(self, prediction: Tensor, x: Tensor, sigma: Tensor, inputs: ConditioningInputs) -> Tensor:
        estimate, error_std = self._estimate_residual(x, sigma, inputs)
        return (x - inputs.masked_latents - (estimate - error_std * prediction) * inputs.holes) / sigma

    def _estimate_residual(self, x: Tensor, sigma: Tensor, inputs: ConditioningInputs) -> tuple[Tensor, Tensor]:
        """Return the least-squares linear estimate of the residual, and the standard deviation of its error."""
        gain = self.residual_std**2 / (((1 - sigma) * self.residual_std) ** 2 + sigma**2)
        return (1 - sigma) * gain * (x - (1 - sigma) * inputs.masked_latents), sigma * gain.sqrt()
