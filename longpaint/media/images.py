"""Read a directory of images as a video."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from longpaint.core.errors import LongpaintError
from longpaint.media.limits import MAX_SIDE, check_limits
from longpaint.media.pixels import Array, resize_image
from longpaint.media.playback import Playback

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"}


def get_natural_sort_key(path: Path) -> list[tuple[int, str]]:
    """Return a sort key that orders 2 before 10."""
    parts = re.split(r"([0-9]+)", path.as_posix().casefold())
    return [(int(part), "") if index % 2 else (0, part) for index, part in enumerate(parts)]


def list_files(directory: Path, suffixes: set[str]) -> list[Path]:
    """List the non-hidden files with one of `suffixes`, in natural order."""
    files = (path for path in directory.iterdir() if path.suffix.lower() in suffixes and path.is_file())
    return sorted((path for path in files if not path.name.startswith(".")), key=get_natural_sort_key)


def read_image(path: Path) -> Array:
    pixels = cv2.cvtColor(_decode_image(path, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH), cv2.COLOR_BGR2RGB)
    if path.suffix.lower() in (".tif", ".tiff") and pixels.dtype == np.uint8:
        # OpenCV multiplies an 8-bit TIFF's colors by its alpha.
        with suppress(OSError), Image.open(path) as image:
            if image.has_transparency_data:
                return np.array(image.convert("RGB"))
    return pixels


def is_animated_image(path: Path) -> bool:
    """Return whether the file is an APNG or a WebP with several frames."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=["PNG", "WEBP"]) as image:
        return bool(getattr(image, "is_animated", False))
    return False


def _read_alpha(path: Path, dtype: np.dtype[Any]) -> Array | None:
    with Image.open(path) as image:
        if not image.has_transparency_data:
            return None
        # Pillow reduces RGBA to 8 bits, and OpenCV applies no EXIF rotation when it keeps alpha.
        if dtype == np.uint16 and (pixels := _decode_image(path, cv2.IMREAD_UNCHANGED)).shape[2:] == (4,):
            image_with_alpha = Image.fromarray(pixels[..., 3].copy())
            image_with_alpha.info = image.info
            return np.asarray(ImageOps.exif_transpose(image_with_alpha))
        try:
            alpha = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))[..., 3]
        except OSError:
            raise LongpaintError(f"{path} is not a complete image; save it again as PNG") from None
    return alpha.astype(dtype) * (np.iinfo(dtype).max // 255)


def _decode_image(path: Path, flags: int) -> Array:
    data = np.fromfile(path, np.uint8)
    image = cv2.imdecode(data, flags) if data.size else None
    if image is None or image.dtype not in (np.uint8, np.uint16):
        raise LongpaintError(f"{path} is not a complete 8- or 16-bit image; save it again as PNG")
    return image


def _read_display_size(path: Path) -> tuple[int, int]:
    """Return (width, height) after EXIF rotation. Only the header is read, so a directory is validated quickly."""
    try:
        with Image.open(path) as image:
            # Pillow would decode a PNG to look for EXIF data, and has already applied a TIFF's.
            is_transposed = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
            return (image.height, image.width) if is_transposed else image.size
    except (OSError, Image.DecompressionBombError):
        raise LongpaintError(f"{path} is not an image of at most {MAX_SIDE} pixels a side; save it as PNG") from None


class ImageSequence:
    """A directory of images, or one image."""

    fps = Fraction(24)
    pixel_aspect = Fraction(1)

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = list_files(path, IMAGE_SUFFIXES) if path.is_dir() else [path]
        if not self.files:
            raise LongpaintError(f"{path} contains no images; give a video file or a directory of frames")
        self.size = _read_display_size(self.files[0])
        check_limits(path, self.size, len(self))
        for file in self.files:
            if (size := _read_display_size(file)) != self.size:
                raise LongpaintError(
                    f"{file} is {size[0]}x{size[1]}, but {self.files[0].name} is {self.size[0]}x{self.size[1]}; "
                    "keep only the frames in that directory"
                )
        names = [file.stem for file in self.files]
        self.playback = replace(Playback.from_fps(self.fps, len(self)), names=names * (len(set(names)) == len(names)))

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[Array]:
        return map(self.read_frame, range(len(self)))

    def read_frame(self, index: int) -> Array:
        image = read_image(self.files[index])
        if image.dtype != self.dtype:
            raise LongpaintError(
                f"{self.files[index]} has a different bit depth from {self.files[0].name}; use one depth"
            )
        return image

    def read_alpha(self) -> Iterator[Array]:
        """Yield each frame's alpha channel (H, W) in `self.dtype`."""
        opaque = np.full(self.size[::-1], np.iinfo(self.dtype).max, self.dtype)
        return (opaque if (alpha := _read_alpha(file, self.dtype)) is None else alpha for file in self.files)

    def has_transparency(self) -> bool:
        alphas = (_read_alpha(file, self.dtype) for file in self.files)
        return any(alpha is not None and alpha.min() < np.iinfo(self.dtype).max for alpha in alphas)

    def read_thumbnails(self, side: int) -> Iterator[Array]:
        """Yield square 8-bit grayscale images."""
        for file in self.files:
            # JPEG decodes several times faster at a reduced size.
            is_reduced = file.suffix.lower() in (".jpg", ".jpeg") and min(self.size) >= 8 * side
            image = _decode_image(file, cv2.IMREAD_REDUCED_GRAYSCALE_4 if is_reduced else cv2.IMREAD_GRAYSCALE)
            yield resize_image(image, (side, side))

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return read_image(self.files[0]).dtype
