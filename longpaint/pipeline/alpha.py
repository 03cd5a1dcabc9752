"""Add the source's alpha channel to painted frames. The model sees only RGB."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat

import numpy as np

from longpaint.media.interpolation import interpolate_hole
from longpaint.media.masks import dilate_mask
from longpaint.media.pixels import Array
from longpaint.media.reading import Video
from longpaint.pipeline.footage import compute_padding
from longpaint.pipeline.settings import Region


def attach_alpha(frames: Iterable[Array], masks: Iterable[Array], video: Video, region: Region) -> Iterator[Array]:
    """Yield RGBA frames. Alpha in a hole is interpolated, since its own values outline the removed object."""
    before, after = region.extend
    source_masks = islice(masks, before, before + len(video))
    padding = compute_padding(video, region)
    alphas = (_fill_alpha(alpha, mask, padding) for alpha, mask in zip(video.read_alpha(), source_masks, strict=True))
    return map(np.dstack, zip(frames, _repeat_ends(alphas, before, after), strict=True))


def _fill_alpha(source_alpha: Array, mask: Array, padding: Sequence[int]) -> Array:
    left, top, right, bottom = padding
    alpha = np.pad(source_alpha, ((top, bottom), (left, right)), "edge")
    if mask.any() and not mask.all():
        # Only adjacent pixels count, so that a hole within an opaque area is exactly opaque.
        boundary = dilate_mask(mask, 2) & ~mask
        interpolated = interpolate_hole(alpha[..., None].astype(np.float32), boundary)[..., 0]
        alpha[mask] = np.rint(interpolated[mask]).clip(0, np.iinfo(alpha.dtype).max)
    return alpha


def _repeat_ends(images: Iterator[Array], before: int, after: int) -> Iterator[Array]:
    image = next(images)
    for image in chain(repeat(image, before + 1), images):  # noqa: B020
        yield image
    yield from repeat(image, after)
