"""The base class of conditionings."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from longpaint.core.plugins import register
from longpaint.models.codec import Codec
from longpaint.models.conditioning.inputs import ConditioningInputs
from longpaint.models.geometry import LatentGeometry


@register("none")
class Conditioning:
    """How the masked video reaches the transformer, in both training and painting.

    The base class passes only the noisy latents. Most subclasses override `prepare_inputs` and `count_extra_channels`.
    """

    preserves_known = False
    """Whether `compute_velocity` moves known latents to their encoded value, whatever the model predicts."""
    noises_target = True
    """Whether training adds noise to the complete video, instead of the masked one."""
    start_sigma = 1.0
    """The default of `sampler.start`."""

    def count_extra_channels(self, geometry: LatentGeometry) -> int:
        """Return how many channels `prepare_inputs` appends. An adapter learns zero-initialized weights for them."""
        return 0

    def prepare_inputs(self, x: Tensor, sigma: Tensor, inputs: ConditioningInputs) -> dict[str, Tensor]:
        """Build the transformer's tensor arguments, other than time and text.

        Args:
            x: (B, C, t, h, w) noisy latents.
            sigma: (B, 1, 1, 1, 1) noise levels.
            inputs: The encoded masked video and its mask.

        Returns:
            `{"hidden_states": (B, C + extra channels, t, h, w)}`.
        """
        return {"hidden_states": x}

    def compute_velocity(self, prediction: Tensor, x: Tensor, sigma: Tensor, inputs: ConditioningInputs) -> Tensor:
        """Convert the transformer's `prediction` (B, C, t, h, w) to dx/dσ. See `prepare_inputs` for the rest."""
        return prediction

    def prepare_videos(self, masked_video: Tensor, mask: Tensor) -> list[Tensor]:
        """Choose what the codec encodes.

        Args:
            masked_video: (B, 3, T, H, W) in [-1, 1], zero in the hole.
            mask: (B, 1, T, H, W) bool, true in the hole.

        Returns:
            Videos of that shape. The first becomes `masked_latents`, and the others `extra_latents`.
        """
        return [masked_video]

    def fold_mask(self, frame_masks: Tensor, coverage: Tensor) -> Tensor:
        """Bring the mask to the latent grid.

        Args:
            frame_masks: (B, time_stride, t, H, W), the masks of each latent's frames.
            coverage: (B, time_stride, t, h, w), their mean over each latent's pixels.

        Returns:
            (B, channels, t, h, w), which becomes `ConditioningInputs.mask`.
        """
        return coverage

    def fill_hidden_frames(self, codec: Codec, inputs: ConditioningInputs) -> None:
        """Modify a complete shot's inputs in place, for frames that have no known pixel."""

    def encode_inputs(
        self, codec: Codec, geometry: LatentGeometry, video: Tensor, mask: Tensor, state: list[Any] | None = None
    ) -> tuple[ConditioningInputs, list[Any]]:
        """Encode one chunk of a stream. Pixels under `mask` are zeroed before any other code sees them."""
        videos = self.prepare_videos(video * ~mask, mask)
        latents, states = zip(*map(codec.encode, videos, state or [None] * len(videos)), strict=True)
        return self._assemble_inputs(geometry, latents, mask), list(states)

    def encode_training_inputs(
        self, codec: Codec, geometry: LatentGeometry, video: Tensor, mask: Tensor, latents: Tensor
    ) -> ConditioningInputs:
        """Encode a training clip. If `needs_complete_latents`, `latents` is the encoding of the whole unmasked clip."""
        return self.encode_inputs(codec, geometry, video, mask)[0]

    @property
    def needs_complete_latents(self) -> bool:
        return self.noises_target

    def _assemble_inputs(self, geometry: LatentGeometry, latents: Sequence[Tensor], mask: Tensor) -> ConditioningInputs:
        frame_masks = geometry.pad_first_group(mask)[:, 0].unflatten(1, (-1, geometry.time_stride)).transpose(1, 2)
        frame_masks = frame_masks.float()
        coverage = F.avg_pool2d(frame_masks.flatten(0, 1), geometry.space_stride).unflatten(0, frame_masks.shape[:2])
        holes, extra_latents = coverage.sum(1, keepdim=True) > 0, torch.cat([latents[0][:, :0], *latents[1:]], dim=1)
        return ConditioningInputs(latents[0], self.fold_mask(frame_masks, coverage), holes, extra_latents)

    def get_encoding_id(self) -> tuple[str, str]:
        """Name the classes that decide the result of `encode_inputs`, so that conditionings can share cached inputs."""
        videos_owner, fold_owner = (m.__qualname__.rpartition(".")[0] for m in (self.prepare_videos, self.fold_mask))
        return f"{videos_owner}.videos", f"{fold_owner}.fold"
