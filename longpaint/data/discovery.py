"""Decide which paths of a data set are clips, and find each clip's caption and mask."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from longpaint.core.errors import LongpaintError
from longpaint.data.captions import MetadataRow, read_caption, read_text
from longpaint.data.layouts import MASK_SUFFIX, Layout, get_stem
from longpaint.data.mask_pairing import (
    DERIVED_WORDS,
    MASK_WORDS,
    PairIndex,
    has_derived_name,
    has_mask_content,
    has_role_word,
    may_be_mask,
    split_words,
)
from longpaint.data.path_index import PathIndex
from longpaint.data.scanning import DirectoryScan
from longpaint.media.images import IMAGE_SUFFIXES, list_files

DIRECTORY_CAPTION_STEMS = ("caption", "prompt", "description")
CONTROL_COLUMN_WORDS = {"vace", "control", "conditioning", "reference", "masked"}
UNPAIRED_MASK_REASON = "a mask that no clip uses"
UNUSED_FILE_REASONS = {
    ".txt": "a text file that is no clip's caption",
    **dict.fromkeys(IMAGE_SUFFIXES, "an image without a caption, and not in a subdirectory of frames"),
    **dict.fromkeys((".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"), "an archive, which must be extracted first"),
    **dict.fromkeys((".parquet", ".xlsx", ".csv", ".jsonl"), "a table not named metadata.csv or metadata.jsonl"),
}


@dataclass
class ClipSource:
    path: Path
    mask: Path | None = None
    caption: str = ""
    edit: str = ""


class Discovery:
    """The clips below `directory`, or those of them in `names_file`. Every other path is used or in `skipped`."""

    def __init__(self, directory: Path, mask_directory: str | None, names_file: str | None) -> None:
        self.directory, self.layout = directory, Layout.from_directory(directory, mask_directory)
        self._scan = scan = DirectoryScan(directory, self.layout)
        self.skipped = scan.skipped
        self.ignored_rows: dict[str, list[str]] = {}
        """The locations of metadata rows that have no effect, by reason."""
        self.sources = {path: ClipSource(path, self.layout.find_mask(path)) for path in scan.candidates}
        self._used_paths: set[Path | None] = set()
        self._apply_metadata()
        self._separate_masks()
        self._read_text_files()
        self._used_paths.update(source.mask for source in self.sources.values())
        for path in scan.other_paths:
            self.skipped.setdefault(path, _get_unused_reason(path))
        for path in [path for path in self.skipped if path in self._used_paths]:
            del self.skipped[path]
        if names_file:
            self._select_names(Path(names_file))

    def skip_clip(self, path: Path, reason: str) -> None:
        self.sources.pop(path, None)
        self.skipped[path] = reason

    def _assign_mask(self, clip: Path, mask: Path) -> None:
        if clip in self.sources and not (self.sources[clip].mask or self.layout.mask_directory):
            self.sources[clip].mask = mask

    def _apply_metadata(self) -> None:
        if not self._scan.rows:
            return
        index = PathIndex([*self.sources, *(p for p in self._scan.other_paths if p.suffix.lower() in IMAGE_SUFFIXES)])

        def find_paths(row: MetadataRow, reference: str) -> list[Path]:
            return index.find_paths(reference, row.table.parent, f"{row.table} {row.location}") if reference else []

        row_clips = [(row, [p for p in find_paths(row, row.file_name) if p in self.sources]) for row in self._scan.rows]
        listed_clips = {clip for _, clips in row_clips for clip in clips}
        for row, clips in row_clips:
            if not clips:
                self._ignore_row(row, "no such clip")
            for source in (self.sources[clip] for clip in clips):
                source.caption = source.caption or row.caption
                if row.caption not in ("", source.caption):
                    self._ignore_row(row, "an earlier row has another caption for that clip")
            # DiffSynth lists a clip's other inputs in columns such as vace_video and vace_video_mask.
            for column, value in row.other_values.items():
                if words := set(split_words(column)) & (MASK_WORDS | CONTROL_COLUMN_WORDS):
                    for path in (path for path in find_paths(row, value) if path not in listed_clips):
                        self.skip_clip(path, f"listed in the metadata column {column}")
                        for clip in clips if words & MASK_WORDS else ():
                            self._assign_mask(clip, path)

    def _ignore_row(self, row: MetadataRow, reason: str) -> None:
        location = f"{row.table.relative_to(self.directory).as_posix()} {row.location} ({row.file_name})"
        self.ignored_rows.setdefault(reason, []).append(location)

    def _separate_masks(self) -> None:
        root = self.layout.root
        named_masks = [path for path in self.sources if may_be_mask(path, root)]
        # A clip may be below a directory whose name has a role word, as in mask_data/x.mp4 and mask_data/x_mask.mp4.
        index = PairIndex((p for p in self.sources if not has_role_word(p, p.parent, MASK_WORDS | DERIVED_WORDS)), root)
        masks = []
        for path in named_masks:
            clips = index.find_clips(path) if has_role_word(path, path.parent, MASK_WORDS) else []
            is_beside_clip = any(clip.parent == path.parent for clip in clips)
            if is_beside_clip or (not self.sources[path].caption and has_mask_content(path)):
                masks.append(path)
                self.skip_clip(path, UNPAIRED_MASK_REASON)
        derived = dict.fromkeys(path for path in self.sources if has_derived_name(path, root))
        index = PairIndex((path for path in self.sources if path not in derived), root)
        images = (path for path in self._scan.other_paths if path.suffix.lower() in IMAGE_SUFFIXES)
        for mask in (*masks, *(path for path in images if may_be_mask(path, root))):
            for clip, clip_mask in _pair_mask(mask, index):
                self._assign_mask(clip, clip_mask)
                if clip_mask != mask:
                    self._used_paths.add(mask)
        for path in derived:
            clips = index.find_clips(path)
            if any(self.sources[clip].mask or has_role_word(path, root, {"masked"}) for clip in clips):
                self.skip_clip(path, "derived from another clip, according to its name")

    def _read_text_files(self) -> None:
        """NAME.txt takes precedence over metadata, and metadata over the caption of a directory with one clip."""
        scan, clip_counts = self._scan, Counter(path.parent for path in self.sources)
        for path, source in self.sources.items():
            caption_file = scan.find_caption_file(path)
            if not (caption_file or source.caption):
                caption_file = scan.find_text_file(path, *DIRECTORY_CAPTION_STEMS)
                if not caption_file and clip_counts[path.parent] == 1:
                    caption_file = scan.find_text_file(path.parent, *DIRECTORY_CAPTION_STEMS)
            edit_file = scan.find_text_file(path.parent, f"{get_stem(path)}.edit")
            source.caption, source.edit = read_caption(caption_file) or source.caption, read_caption(edit_file)
            self._used_paths |= {caption_file, edit_file}

    def _select_names(self, names_file: Path) -> None:
        index, selected = PathIndex(self.sources), set()
        for name in _read_names(names_file):
            if not (paths := index.find_paths(name, self.layout.root, f"eval.names: {names_file}")):
                raise LongpaintError(f"eval.names: {name} is in {names_file}, but not in {self.directory}")
            selected.update(paths)
        self.skipped.pop(names_file, None)
        for path in [path for path in self.sources if path not in selected]:
            self.skip_clip(path, "not in eval.names")


def _pair_mask(mask: Path, index: PairIndex) -> Iterator[tuple[Path, Path]]:
    """Yield (clip, mask). A directory of images holds either one clip's masks or one mask for each clip."""
    if clips := index.find_clips(mask):
        yield from ((clip, mask) for clip in clips)
    elif mask.is_dir():
        yield from ((clip, image) for image in list_files(mask, IMAGE_SUFFIXES) for clip in index.find_clips(image))


def _get_unused_reason(path: Path) -> str:
    if path.name.endswith(MASK_SUFFIX) or path.stem.endswith(MASK_SUFFIX):
        return UNPAIRED_MASK_REASON
    return UNUSED_FILE_REASONS.get(path.suffix.lower(), "not a known type of video, image or caption file")


def _read_names(path: Path) -> list[str]:
    """Read the keys of a JSON file (ProPainter's test.json) or the words of a text file (DAVIS's ImageSets)."""
    try:
        text = read_text(path)
        names = sorted(map(str, json.loads(text) if path.suffix.lower() == ".json" else text.split()))
    except (OSError, ValueError, TypeError):
        names = []
    if not names:
        raise LongpaintError(f"eval.names: {path} is missing or names no clips")
    return names
