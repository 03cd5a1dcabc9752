"""Fit the coefficients of `longpaint.media.edge_continuation`, and print them.

    python experiments/fit_edge_continuation.py TRAINING_CLIPS

The images are frames of the clips, scikit-image's photographs and drawn half-planes. The loss is the hole PSNR.
"""

import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from longpaint.data.masks import build_mask_generator
from longpaint.data.scenes import PHOTOS, load_photo
from longpaint.media.edge_continuation import COEFFICIENTS, RayCaster
from longpaint.media.pixels import Array, crop_and_resize
from longpaint.media.reading import open_video

SIZE, PIXEL_COUNT, BATCH_SIZE, STEP_COUNT = (216, 120), 100, 16, 500


def generate_images(directory: Path, rng: np.random.Generator) -> Iterator[Array]:
    for path in sorted(directory.glob("*.mp4")):
        yield from (crop_and_resize(frame, SIZE) for frame in islice(open_video(path), 0, 70, 23))
    for name in PHOTOS * 5:
        yield crop_and_resize(load_photo(name), SIZE, rng.uniform(1, 2), rng.random(2))
    positions = np.dstack(np.meshgrid(*map(np.arange, SIZE)))
    for _ in range(8):
        image = np.zeros((*SIZE[::-1], 3)) + rng.uniform(30, 220, 3)
        for _ in range(rng.integers(1, 4)):
            image[(positions - rng.uniform(0.25, 0.75, 2) * SIZE) @ rng.normal(size=2) > 0] = rng.uniform(30, 220, 3)
        yield image + rng.normal(0, 2, image.shape)


def main() -> None:
    rng, examples = np.random.default_rng(0), []
    for pixels in generate_images(Path(sys.argv[1]), rng):
        for kind in ("interior", "border"):
            image, mask = np.float32(pixels / 255), build_mask_generator("mask", kind).create_sequence(SIZE, rng)(0)
            rows, columns = rng.choice(np.argwhere(mask), PIXEL_COUNT).T
            rays = RayCaster(image, ~mask).cast_rays(rows, columns)
            examples.append((rays.features, rays.hits, rays.colors, image[rows, columns]))
    tensors = [torch.from_numpy(np.stack(arrays)) for arrays in zip(*examples, strict=True)]
    coefficients = torch.zeros(len(COEFFICIENTS), tensors[2].shape[1], requires_grad=True)
    optimizer = torch.optim.Adam([coefficients], 0.04)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEP_COUNT)
    for _ in range(STEP_COUNT):
        indices = rng.integers(len(examples), size=BATCH_SIZE)
        features, hits, colors, truth = (tensor[indices] for tensor in tensors)
        log_weights = torch.einsum("fk,bfrp->bkrp", coefficients, features).masked_fill(~hits[:, None], -1e4)
        result = (log_weights.flatten(1, 2).softmax(1)[..., None] * colors.flatten(1, 2)).sum(1)
        optimizer.zero_grad()
        ((result - truth).square().mean((1, 2)) + 1e-4).log10().mean().backward()
        optimizer.step()
        scheduler.step()
    for name, values in zip(COEFFICIENTS, coefficients.tolist(), strict=True):
        print(f'    "{name}": {tuple(round(value, 2) for value in values)},')


if __name__ == "__main__":
    main()
