"""The locations of videos and masks in a data set's directory."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from longpaint.core.errors import LongpaintError
from longpaint.media.images import IMAGE_SUFFIXES
from longpaint.media.reading import VIDEO_SUFFIXES

CLIP_SUFFIXES = VIDEO_SUFFIXES | {
    *(".ts", ".m2ts", ".m2t", ".vob", ".mpe", ".tod", ".mxf", ".flv", ".f4v", ".ogv", ".ogm"),
    *(".3gp", ".3gpp", ".3g2", ".qt", ".asf", ".divx", ".nut", ".dv", ".apng"),
    *(".h264", ".264", ".hevc", ".h265", ".265", ".m2v", ".ivf", ".obu"),
}
MASK_SUFFIX = ".mask"
SUBSET_DIRECTORIES = {"test": {"test"}, "val": {"val", "valid", "validation"}}


def get_stem(path: Path) -> str:
    return path.name if path.is_dir() else path.stem


def remove_clip_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in CLIP_SUFFIXES else path


def get_subset(clip_name: str) -> str | None:
    """Return "test" or "val" if a parent directory in the relative path `clip_name` reserves the clip for that."""
    directories = set(clip_name.casefold().split("/")[:-1])
    return next((subset for subset, names in SUBSET_DIRECTORIES.items() if directories & names), None)


def list_media_names(name: str) -> list[str]:
    """Return `name`, and `name` with each video and image extension, in order of precedence."""
    suffixes = sorted(CLIP_SUFFIXES | IMAGE_SUFFIXES)
    return [name + suffix for suffix in ("", *suffixes, *map(str.upper, suffixes))]


def find_media(path: Path) -> Path | None:
    """Return `path` if it exists, or else the video or image that adds an extension to it."""
    return next(filter(Path.exists, map(path.with_name, list_media_names(path.name))), None)


@dataclass(frozen=True)
class Layout:
    root: Path
    mask_directory: Path | None
    """Mirrors `root`. If None, a clip's mask is its sibling NAME.mask."""
    _listings: dict[Path, set[str]] = field(default_factory=dict)

    @classmethod
    def from_directory(cls, directory: Path, mask_directory: str | None) -> Self:
        """DAVIS and YouTube-VOS are recognized by their JPEGImages directory, or ProPainter's JPEGImages_432_240."""
        if mask_directory and not Path(mask_directory).is_dir():
            raise LongpaintError(f"eval.mask_folder: {mask_directory} is not a directory")
        frame_directories = [directory / "JPEGImages", *sorted(directory.glob("JPEGImages_[0-9]*_[0-9]*"))]
        if not (root := next(filter(Path.is_dir, frame_directories), None)):
            return cls(directory, Path(mask_directory) if mask_directory else None)
        resolution = "480p" if (root / "480p").is_dir() else ""
        annotations = directory / "Annotations" / resolution
        default = next(filter(Path.is_dir, [annotations, directory / "test_masks"]), annotations)
        return cls(root / resolution, Path(mask_directory) if mask_directory else default)

    def find_mask(self, video: Path) -> Path | None:
        if self.mask_directory:
            directory, name = self.mask_directory / video.parent.relative_to(self.root), get_stem(video)
        else:
            directory, name = video.parent, get_stem(video) + MASK_SUFFIX
        if directory not in self._listings:
            self._listings[directory] = {path.name for path in directory.glob("*")}
        return next((directory / name for name in list_media_names(name) if name in self._listings[directory]), None)
