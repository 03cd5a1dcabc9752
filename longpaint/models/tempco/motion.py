"""Motion guidance: trajectories of known latents, which give positions that are constant along the motion."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longpaint.models.wavelet.geometry import GEOMETRY

SEARCH_RADIUS = 3
"""The maximum displacement between consecutive latents, in latents: 6 pixels per frame."""
CELL_SIZE = 8
"""Matching costs are pooled over cells of this many latents per side."""
GLOBAL_COST_WEIGHT = 0.3
"""The weight of the frame's mean cost in each cell's cost. Inside a hole it is the only term."""


class MotionCues(nn.Module):
    """Matches learned features of consecutive latents. The displacement is the soft argmin of the cost."""

    def __init__(self, width: int = 6) -> None:
        super().__init__()
        self.features = nn.Parameter(torch.eye(width, GEOMETRY.channels))
        self.sharpness = nn.Parameter(torch.tensor([4.0]))

    def estimate_displacements(self, latents: Tensor, known: Tensor) -> Tensor:
        """Return each cell's (y, x) displacement in latents, (B, t - 1, 2, rows, columns). Inputs are channels last."""
        features_and_mask = torch.cat([F.linear(latents, self.features), known], dim=-1).permute(0, 1, 4, 2, 3)
        previous, current = features_and_mask[:, :-1].flatten(0, 1), features_and_mask[:, 1:].flatten(0, 1)
        neighborhoods = F.unfold(previous, 2 * SEARCH_RADIUS + 1, padding=SEARCH_RADIUS).view(
            *previous.shape[:2], -1, *previous.shape[2:]
        )
        validity = neighborhoods[:, -1] * current[:, -1:]
        squared_error = (neighborhoods[:, :-1] - current[:, :-1, None]).square().sum(1) * validity
        cell_grid = [-(-side // CELL_SIZE) for side in previous.shape[2:]]
        squared_error, validity = (
            F.adaptive_avg_pool2d(tensor, (cell_grid[0], cell_grid[1]))
            + GLOBAL_COST_WEIGHT * tensor.mean((2, 3), keepdim=True)
            for tensor in (squared_error, validity)
        )
        # The cost of a displacement with few valid latents is noisy, so it is shrunk toward the mean cost.
        mean_cost = squared_error.sum(1, keepdim=True) / (validity.sum(1, keepdim=True) + 1e-6)
        cost = (squared_error + 1e-3 * mean_cost) / (validity + 1e-3)
        probabilities = (-self.sharpness * (cost + 1e-4).log()).softmax(1)
        offsets = torch.arange(SEARCH_RADIUS, -SEARCH_RADIUS - 1, -1).to(probabilities)
        return torch.einsum("nmhw,mc->nchw", probabilities, torch.cartesian_prod(offsets, offsets)).unflatten(
            0, (len(features_and_mask), -1)
        )

    def forward(self, latents: Tensor, known: Tensor, patch_size: int) -> Tensor:
        """Return the cumulative displacement in tokens: (B, t, h / patch_size, w / patch_size, 2)."""
        batch_size, latent_count, height, width, _ = latents.shape
        if latent_count == 1:
            return latents.new_zeros(batch_size, 1, height // patch_size, width // patch_size, 2)
        with torch.autocast(latents.device.type, enabled=False):
            trajectories = (
                F.pad(self.estimate_displacements(latents, known).cumsum(1), (0, 0, 0, 0, 0, 0, 1, 0)) / patch_size
            )
            trajectories = (trajectories - trajectories.mean(1, keepdim=True)).flatten(0, 1)
            trajectories = F.interpolate(trajectories, (height // patch_size, width // patch_size), mode="bilinear")
        return trajectories.unflatten(0, (batch_size, latent_count)).permute(0, 1, 3, 4, 2)
