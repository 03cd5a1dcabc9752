"""Optical flow between frames. A flow (H, W, 2) is each pixel's displacement in x and y."""

from functools import lru_cache

import cv2
import numpy as np

from longpaint.media.pixels import Array, to_8_bit


def estimate_flow(source: Array, target: Array) -> Array:
    """Estimate DIS flow (Kroeger et al., 2016), which needs no weights, between RGB frames."""
    gray = [cv2.cvtColor(to_8_bit(frame), cv2.COLOR_RGB2GRAY) for frame in (source, target)]
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    return estimator.calc(gray[0], gray[1], None)  # type: ignore[call-overload]


def estimate_fast_flow(source: Array, target: Array) -> Array:
    """Estimate flow between 8-bit grayscale images, without DIS's variational refinement, its slowest step."""
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(1)
    estimator.setVariationalRefinementIterations(0)
    return estimator.calc(source, target, None)  # type: ignore[call-overload]


@lru_cache(4)
def _create_pixel_grid(width: int, height: int) -> Array:
    return np.dstack(np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)))


def compute_flow_targets(flow: Array) -> Array:
    return flow + _create_pixel_grid(*flow.shape[1::-1])


def warp_image(target: Array, flow: Array) -> Array:
    """Sample `target` at each source pixel's position plus its flow."""
    x, y = cv2.split(compute_flow_targets(flow))
    return cv2.remap(target, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def check_flow_consistency(flow: Array, reverse: Array, pixels_per_unit: float = 1) -> Array:
    """Return the pixels that stay in the frame and pass the forward-backward check (Sundaram et al., 2010)."""
    warped_reverse, targets = warp_image(reverse, flow), compute_flow_targets(flow)
    excess = np.square(flow + warped_reverse) - 0.01 * (np.square(flow) + np.square(warped_reverse))
    is_in_frame = cv2.inRange(targets, np.full(2, -0.5), np.array(flow.shape[1::-1]) - 0.5) > 0
    return is_in_frame & (excess[..., 0] + excess[..., 1] < 0.5 / pixels_per_unit**2)
