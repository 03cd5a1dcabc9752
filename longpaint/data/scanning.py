"""List the videos, frame directories, images and metadata below a data set's directory."""

import json
from contextlib import suppress
from pathlib import Path

from longpaint.core.errors import LongpaintError
from longpaint.data.captions import CAPTION_COLUMNS, FILE_COLUMNS, METADATA_FILES, MetadataRow, read_metadata
from longpaint.data.layouts import CLIP_SUFFIXES, MASK_SUFFIX, Layout, get_stem
from longpaint.data.mask_pairing import MASK_WORDS, has_mask_name, split_words
from longpaint.data.path_index import normalize_name, split_path
from longpaint.media.images import IMAGE_SUFFIXES, get_natural_sort_key, is_animated_image

NO_COLUMNS_REASON = (
    f"no row has both a file column ({', '.join(FILE_COLUMNS[:2])}) "
    f"and a caption column ({', '.join(CAPTION_COLUMNS[:3])})"
)


class DirectoryScan:
    """Lists each directory once. Hidden files and directories are ignored."""

    def __init__(self, directory: Path, layout: Layout) -> None:
        self.other_paths: list[Path] = []
        """Everything that is not a candidate, a frame of one, a metadata table or skipped."""
        self.rows: list[MetadataRow] = []
        self.skipped: dict[Path, str] = {}
        """The reason for each skipped path."""
        self._text_files: dict[tuple[Path, str], Path] = {}
        self._row_endings: set[tuple[str, ...]] = set()
        self._layout, self._mask_directory = layout, layout.mask_directory and layout.mask_directory.resolve()
        for parent in reversed(layout.root.relative_to(directory).parents):
            self._scan_parent(directory / parent)
        self.candidates = self._scan_directory(layout.root, frozenset())
        """The paths that can be opened as clips, in order. Some may be masks."""

    def find_text_file(self, directory: Path, *stems: str) -> Path | None:
        """Return the first STEM.txt that exists in `directory`, in any letter case."""
        for stem in stems:
            if path := self._text_files.get((directory, stem)) or self._text_files.get(
                (directory, normalize_name(stem))
            ):
                return path
        return None

    def find_caption_file(self, path: Path) -> Path | None:
        return self.find_text_file(path.parent, get_stem(path), path.name)

    def _scan_parent(self, directory: Path) -> None:
        """Read the metadata of a directory above JPEGImages, and skip its other entries."""
        for path in _list_entries(directory):
            is_used = self._layout.root.is_relative_to(path) or (
                self._mask_directory and self._mask_directory.is_relative_to(path.resolve())
            )
            if path.name.lower() in METADATA_FILES:
                self._read_table(path)
            elif not is_used:
                self.skipped[path] = f"outside {self._layout.root}"

    def _scan_directory(self, directory: Path, ancestors: frozenset[Path]) -> list[Path]:
        videos, images, subdirectories = [], [], []
        for path in _list_entries(directory):
            suffix = path.suffix.lower()
            if path.is_dir():
                subdirectories.append(path)
            elif not path.is_file():
                self.skipped[path] = "a broken link or a special file"
            elif path.name.lower() in METADATA_FILES:
                self._read_table(path)
            elif suffix in IMAGE_SUFFIXES:
                images.append(path)
            elif suffix in CLIP_SUFFIXES and not path.stem.endswith(MASK_SUFFIX) and not _is_typescript(path):
                videos.append(path)
            else:
                self.other_paths.append(path)
                if suffix == ".txt":
                    self._text_files[directory, path.stem] = path
                    self._text_files.setdefault((directory, normalize_name(path.stem)), path)
        ancestors |= {directory.resolve()}
        nested = [path for child in subdirectories for path in self._scan_subdirectory(child, ancestors)]
        # Frames may have their masks in a subdirectory, or in a video beside them.
        has_clips = any(not has_mask_name(path, directory) for path in (*videos, *nested))
        stills = self._select_stills(directory, images, [*videos, *subdirectories], has_clips)
        if len(images) > 1 and not (has_clips or stills or directory == self._layout.root):
            _check_no_masks_among_frames(directory, images)
            return [directory, *videos, *nested]
        still_set = set(stills)
        self.other_paths += (path for path in images if path not in still_set)
        return [*videos, *stills, *nested]

    def _scan_subdirectory(self, directory: Path, ancestors: frozenset[Path]) -> list[Path]:
        resolved = directory.resolve()
        if directory.name.endswith(MASK_SUFFIX):
            self.other_paths.append(directory)
        elif resolved in ancestors:
            self.skipped[directory] = "a link to a parent directory"
        elif _is_run_directory(directory):
            self.skipped[directory] = "a longpaint run directory"
        elif resolved != self._mask_directory:
            return self._scan_directory(directory, ancestors)
        return []

    def _read_table(self, path: Path) -> None:
        if not (rows := read_metadata(path)):
            self.skipped[path] = NO_COLUMNS_REASON
        self.rows += rows
        self._row_endings.update(split_path(f"{path.parent.absolute()}/{row.file_name}")[-2:] for row in rows)

    def _select_stills(self, directory: Path, images: list[Path], siblings: list[Path], has_clips: bool) -> list[Path]:
        """Return the images that are clips by themselves, because they are captioned or animated."""
        sibling_stems = set(map(get_stem, siblings))  # an image with a video's stem is its thumbnail
        images = [path for path in images if path.stem not in sibling_stems and not path.stem.endswith(MASK_SUFFIX)]
        if has_clips:
            return [path for path in images if self._has_caption(path) or is_animated_image(path)]
        if images and is_animated_image(images[0]):
            return images
        if self.find_caption_file(directory):
            return []
        unmasked = [path for path in images if MASK_WORDS.isdisjoint(split_words(path.stem)) or self._has_caption(path)]
        return images if unmasked and 2 * sum(map(self._has_caption, unmasked)) >= len(unmasked) else []

    def _has_caption(self, image: Path) -> bool:
        """A text file of mostly numbers is a frame's label, as in YOLO data sets."""
        if self._row_endings and split_path(image.absolute())[-2:] in self._row_endings:
            return True
        path = self.find_caption_file(image)
        words = path.read_bytes().split() if path else []
        return bool(words) and 2 * sum(not word.strip(b"0123456789.,+-e") for word in words) <= len(words)


def _list_entries(directory: Path) -> list[Path]:
    return sorted((path for path in directory.iterdir() if not path.name.startswith(".")), key=get_natural_sort_key)


def _is_run_directory(directory: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        return bool(json.loads((directory / "inputs.json").read_bytes()).keys() >= {"version", "verb"})
    return False


def _is_typescript(path: Path) -> bool:
    """TypeScript shares the extension .ts with transport streams, whose first packets have null or 0xFF bytes."""
    if path.suffix.lower() != ".ts":
        return False
    with path.open("rb") as file:
        return {0, 255}.isdisjoint(file.read(4096))


def _check_no_masks_among_frames(directory: Path, images: list[Path]) -> None:
    masks = [path for path in images if not MASK_WORDS.isdisjoint(split_words(path.stem))]
    if 0 < len(masks) < len(images) and MASK_WORDS.isdisjoint(split_words(directory.name)):
        raise LongpaintError(
            f"{directory} mixes frames with masks such as {masks[0].name}; move the masks to {directory}{MASK_SUFFIX}"
        )
