"""Detect truncated video files, which FFmpeg decodes as shorter videos without an error."""

from pathlib import Path
from typing import BinaryIO


def is_truncated(path: Path, container_format: str) -> bool:
    """Return whether the file is shorter than its top-level elements declare."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if container_format == "gif":
            file.seek(max(0, size - 1024))
            return not file.read().rstrip(b"\0\r\n").endswith(b"\0;")
        if container_format == "apng":
            file.seek(max(0, size - 1024))
            return b"IEND" not in file.read()
        readers = {
            "mov": _read_mp4_box_length,
            "matroska": _read_ebml_element_length,
            "avi": _read_riff_chunk_length,
            "webp_anim": _read_riff_chunk_length,
        }
        read_length = readers.get(container_format.split(",")[0])
        position = 0
        while read_length and position < size:
            file.seek(position)
            length = read_length(file)
            if not length:
                break
            position += length
    return position > size


# Each returns the byte length of the top-level element at the file position, or 0 if it is undeclared or unrecognized.


def _read_mp4_box_length(file: BinaryIO) -> int:
    header = file.read(16)
    if header[4:8] not in (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"wide", b"skip", b"uuid", b"sidx", b"meta"):
        return 0
    length = int.from_bytes(header[:4])
    return int.from_bytes(header[8:]) if length == 1 else length


def _read_ebml_element_length(file: BinaryIO) -> int:
    header = file.read(12)
    if header[:4] not in (b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67") or len(header) < 12:
        return 0
    width = 9 - header[4].bit_length()
    unknown_length = (1 << 7 * width) - 1
    length = int.from_bytes(header[4 : 4 + width]) & unknown_length
    return 0 if length == unknown_length else 4 + width + length


def _read_riff_chunk_length(file: BinaryIO) -> int:
    header = file.read(8)
    length = int.from_bytes(header[4:], "little")
    return 8 + length if header[:4] == b"RIFF" and length != 0xFFFFFFFF else 0
