"""The input layouts of Wan's own editing models."""

import torch
from torch import Tensor
from torch.nn import functional as F

from longpaint.models.conditioning.base import Conditioning
from longpaint.models.conditioning.inputs import ConditioningInputs
from longpaint.models.wan.geometry import GEOMETRY


class Vace(Conditioning):
    """A context of [video outside the hole 16 | video inside it 16 | mask 64], where 1 means paint."""

    def prepare_videos(self, masked_video: Tensor, mask: Tensor) -> list[Tensor]:
        return [masked_video, torch.zeros_like(masked_video)]

    def fold_mask(self, frame_masks: Tensor, coverage: Tensor) -> Tensor:
        # All four frames are kept, since the one that VACE reads depends on the window.
        return F.pixel_unshuffle(frame_masks.transpose(1, 2), GEOMETRY.space_stride).transpose(1, 2).bool()

    def prepare_inputs(self, x: Tensor, sigma: Tensor, inputs: ConditioningInputs) -> dict[str, Tensor]:
        latent_count = x.shape[2]
        groups = inputs.mask.unflatten(1, (GEOMETRY.time_stride, -1))
        frames = groups.permute(0, 2, 3, 1, 4, 5).flatten(2, 3)[:, :, GEOMETRY.time_stride - 1 :]
        nearest = (2 * torch.arange(latent_count) + 1) * GEOMETRY.count_frames(latent_count) // (2 * latent_count)
        mask = frames[:, :, nearest]
        # VACE reads one mask frame in four. If that one is empty, use the union of the latent's masks.
        mask = torch.where(mask.any(dim=(1, 3, 4), keepdim=True), mask, groups.any(1))
        return {
            "hidden_states": x,
            "control_hidden_states": torch.cat([inputs.masked_latents, inputs.extra_latents, mask], dim=1),
        }


class FunInP(Conditioning):
    """[noisy 16 | mask 4 | masked video 16], where 1 means known."""

    def fold_mask(self, frame_masks: Tensor, coverage: Tensor) -> Tensor:
        return F.interpolate(frame_masks, coverage.shape[2:], mode="trilinear")

    def prepare_inputs(self, x: Tensor, sigma: Tensor, inputs: ConditioningInputs) -> dict[str, Tensor]:
        # Fun expects zero latents, not encoded gray, for a clip without known pixels.
        has_known_pixels = (inputs.mask < 1).any(dim=(1, 2, 3, 4), keepdim=True)
        return {"hidden_states": torch.cat([x, 1 - inputs.mask, inputs.masked_latents * has_known_pixels], dim=1)}


class FunControl(Conditioning):
    """[noisy 16 | control video 16 | start image 16]. The masked video is the control; there is no mask."""

    def prepare_inputs(self, x: Tensor, sigma: Tensor, inputs: ConditioningInputs) -> dict[str, Tensor]:
        return {"hidden_states": torch.cat([x, inputs.masked_latents, torch.zeros_like(x)], dim=1)}
