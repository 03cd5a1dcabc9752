"""Find the shapes world's objects in a frame, by their colors and outlines."""

from typing import NamedTuple

import cv2
import numpy as np
import torch

from longpaint.data.shapes.prompts import PALETTE, SHAPES
from longpaint.data.shapes.world import SQUARE_HALF_SIDE, TRIANGLE_HALF_HEIGHT, compute_signed_distance
from longpaint.media.pixels import Array

MAX_COLOR_DISTANCE = 90
"""From a palette color, in 8-bit RGB."""
MIN_SHAPE_IOU = 0.8
UNIT_AREAS = np.array([np.pi, 4 * SQUARE_HALF_SIDE**2, 2 * TRIANGLE_HALF_HEIGHT])
UNIT_CENTROID_OFFSETS = np.array([0, 0, TRIANGLE_HALF_HEIGHT / 3])
"""Each shape's area, and the distance of its centroid below its center, at radius 1."""


class Detection(NamedTuple):
    color: str
    shape: str | None
    """None if the outline matches no shape."""
    centroid: Array


def detect_objects(frame: Array, min_area: float) -> list[Detection]:
    """Return each connected region of one palette color in an 8-bit `frame` that has at least `min_area` pixels."""
    pixels, detections = frame.astype(np.float32), []
    for color, value in PALETTE.items():
        is_near = np.square(pixels - np.float32(value)).sum(2) < MAX_COLOR_DISTANCE**2
        if np.count_nonzero(is_near) >= min_area:
            _, components, statistics, centroids = cv2.connectedComponentsWithStats(is_near.view(np.uint8))
            for index in 1 + np.flatnonzero(statistics[1:, cv2.CC_STAT_AREA] >= min_area):
                detections.append(Detection(color, _classify_shape(components == index), centroids[index]))
    return detections


def _classify_shape(region: Array) -> str | None:
    """Compare `region` with each shape of the same area and centroid."""
    rows, columns = np.nonzero(region)
    radii = np.sqrt(len(rows) / UNIT_AREAS)[:, None]
    x, y = columns - columns.mean(), rows - rows.mean() + UNIT_CENTROID_OFFSETS[:, None] * radii
    distances = compute_signed_distance(*map(torch.from_numpy, (x, y, radii, np.arange(len(SHAPES))[:, None])))
    overlaps = (distances.numpy() <= 0).mean(1)
    return SHAPES[overlaps.argmax()] if overlaps.max() / (2 - overlaps.max()) >= MIN_SHAPE_IOU else None
