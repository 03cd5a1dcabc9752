"""A prefill and a method for videos from a fixed camera, where a hidden pixel looks as it does in other frames.

Run the benchmark from the repository root: longpaint benchmark examples/static_camera.yaml --data CLIPS
"""

import cv2
import numpy as np

from longpaint import Method, Prefill


class LastSeenPrefill(Prefill):
    """Copies each hidden pixel from the last frame that showed it, if that is at most `max_age` frames ago."""

    def __init__(self, max_age=24):
        self.max_age = max_age

    def fill(self, shot):
        background, ages = 0, np.inf
        for frame, mask in shot:
            background = np.where(mask[..., None], background, frame)
            ages = np.where(mask, ages + 1, 0)
            yield background, ages > self.max_age  # the model paints this remaining mask


class MeanBackground(Method):
    """Fills each pixel with its mean over the frames that show it. Telea, with `radius`, fills the other pixels."""

    def __init__(self, radius=3):
        self.radius = radius

    def paint(self, footage, prompt, seed):
        sums, counts = 0.0, 0
        for frame, mask in footage:
            sums, counts = sums + frame * ~mask[..., None], counts + ~mask
        mean = (sums / np.maximum(counts, 1)[..., None]).round().astype(np.uint8)
        background = cv2.inpaint(mean, (counts == 0).astype(np.uint8), self.radius, cv2.INPAINT_TELEA)
        return [background] * footage.length  # longpaint restores the known pixels
