"""Object-level scores for the shapes world."""

import math
from collections.abc import Hashable, Iterable
from itertools import groupby
from typing import Any

import numpy as np

from longpaint.core.plugins import register
from longpaint.data.shapes.detection import detect_objects
from longpaint.data.shapes.prompts import COLORS, ObjectLabel, parse_prompt
from longpaint.media.pixels import to_8_bit
from longpaint.metrics.base import FrameMetric, Sample

MIN_AREA_FRACTION = 0.006
"""Of the frame. The world's smallest object covers 2.5%."""
MIN_HOLE_AREA_FRACTION = 0.04
"""An object that was inserted into a small hole counts if it covers this much of the hole."""
MIN_STABLE_FRAMES = 3


@register("shapes")
class ShapeScores(FrameMetric):
    """Detects objects in each frame. Identity switches count in all frames, and other scores in those with a hole."""

    def update(self, sample: Sample) -> None:
        height, width = sample.result.shape[:2]
        hole_area = height * width if sample.mask is None else np.count_nonzero(sample.mask)
        min_area = MIN_AREA_FRACTION * height * width
        detections = detect_objects(
            to_8_bit(sample.result),
            min(min_area, max(16, MIN_HOLE_AREA_FRACTION * hole_area)) if hole_area else min_area,
        )
        self.history.append({found.color: found.shape for found in detections})
        if not hole_area:
            return

        def has_object(label: ObjectLabel) -> bool:
            return any(label.color in (None, each.color) and label.shape in (None, each.shape) for each in detections)

        for label in parse_prompt(self.prompt):
            self.record_value("prompt_accuracy", has_object(label))
            self.record_value("color_accuracy", has_object(label._replace(shape=None)))
            self.record_value("shape_accuracy", has_object(label._replace(color=None)))
        for expected in detect_objects(to_8_bit(sample.truth), min_area):
            distances = [math.dist(found.centroid, expected.centroid) for found in detections]
            self.record_value("trajectory_error", min(distances, default=math.hypot(width, height) / 2))
            self.record_value("color_recall", has_object(ObjectLabel(expected.color, None)))

    def compute(self) -> dict[str, Any]:
        color_switches = count_changes(frozenset(shapes) for shapes in self.history)
        shape_switches = sum(
            count_changes(shapes[color] for shapes in self.history if shapes.get(color)) for color in COLORS
        )
        return self.compute_means() | {"identity_switches": float(color_switches + shape_switches)}


def count_changes(states: Iterable[Hashable]) -> int:
    """Count the changes of state. A state that lasts fewer than `MIN_STABLE_FRAMES` is ignored."""
    stable_states = [state for state, run in groupby(states) if len(list(run)) >= MIN_STABLE_FRAMES]
    return max(0, len(list(groupby(stable_states))) - 1)
