"""Group near-duplicate signatures in near-linear time: locality-sensitive hashing proposes the pairs to compare."""

from collections.abc import Iterator, Sequence

import numpy as np

from longpaint.data.signatures import HASH_BYTES, KEYFRAME_INTERVAL, Signature
from longpaint.media.pixels import Array

MAX_DISTANCE = 32
"""Frames match if their hashes differ in at most this many of 256 bits. Unrelated frames differ in about 128."""
MIN_OVERLAP = 0.25
"""The fraction of the shorter clip that must match. A shared title card does not make clips duplicates."""
BAND_BYTES = 3
MAX_BUCKET_SIZE = 8
"""Clips per hash bucket. The limit keeps the cost linear when many clips share a frame."""
MAX_COMPARISON_COUNT = 1_000_000
"""Hash pairs per array operation, which bounds memory."""


def group_signatures(signatures: Sequence[Signature]) -> list[int]:
    """Return a label for each signature. Near-duplicates have equal labels, transitively."""
    parents = list(range(len(signatures)))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = index = parents[parents[index]]
        return index

    for first, second in sorted(set(_find_candidate_pairs(signatures))):
        if find_root(first) != find_root(second) and has_overlap(signatures[first], signatures[second]):
            parents[find_root(first)] = find_root(second)
    return [find_root(index) for index in range(len(signatures))]


def has_overlap(first: Signature, second: Signature) -> bool:
    """Return whether enough keyframes of one clip match any frame of the other."""
    query, reference = sorted((first, second), key=lambda signature: signature.frame_interval)
    required_count = MIN_OVERLAP * min(query.frame_count, reference.frame_count) / KEYFRAME_INTERVAL
    keyframes, chunk_size = reference.keyframes, max(1, MAX_COMPARISON_COUNT // len(query.hashes))
    match_count = 0
    for start in range(0, len(keyframes), chunk_size):
        distances = _compute_distances(keyframes[start : start + chunk_size, None], query.hashes)
        match_count += int((distances.min(1) <= MAX_DISTANCE).sum())
        if match_count >= required_count:
            return True
    return False


def _find_candidate_pairs(signatures: Sequence[Signature]) -> Iterator[tuple[int, int]]:
    """Yield (i, j) if a frame of clip i matches a keyframe of clip j, and their hashes are equal in some band."""
    queries, query_clips = _concatenate_hashes([signature.hashes for signature in signatures])
    keyframes, keyframe_clips = _concatenate_hashes([signature.keyframes for signature in signatures])
    for offset in range(HASH_BYTES - BAND_BYTES + 1):
        # One entry per band value and clip, so that a static clip cannot fill a bucket.
        entries, rows = np.unique(_read_band(keyframes, offset) << 32 | keyframe_clips, return_index=True)
        bands, query_bands = entries >> 32, _read_band(queries, offset)
        is_occupied = np.zeros(256**BAND_BYTES, bool)
        is_occupied[bands] = True
        query_rows = np.flatnonzero(is_occupied[query_bands])
        starts, stops = (np.searchsorted(bands, query_bands[query_rows], side) for side in ("left", "right"))
        for position in range(MAX_BUCKET_SIZE):
            is_in_bucket = starts + position < stops
            query_rows, starts, stops = query_rows[is_in_bucket], starts[is_in_bucket], stops[is_in_bucket]
            keyframe_rows = rows[starts + position]
            first, second = query_clips[query_rows], keyframe_clips[keyframe_rows]
            distances = _compute_distances(queries[query_rows], keyframes[keyframe_rows])
            pairs = np.unique((first << 32 | second)[(first != second) & (distances <= MAX_DISTANCE)])
            yield from (divmod(pair, 2**32) for pair in pairs.tolist())


def _concatenate_hashes(clip_hashes: Sequence[Array]) -> tuple[Array, Array]:
    """Return all hashes, and each one's clip index."""
    hashes = np.concatenate([np.empty((0, HASH_BYTES), np.uint8), *clip_hashes])
    return hashes, np.repeat(np.arange(len(clip_hashes), dtype=np.int64), np.fromiter(map(len, clip_hashes), int))


def _read_band(hashes: Array, offset: int) -> Array:
    return hashes[:, offset : offset + BAND_BYTES] @ 256 ** np.arange(BAND_BYTES, dtype=np.int64)


def _compute_distances(first: Array, second: Array) -> Array:
    return np.bitwise_count(first.view(np.uint64) ^ second.view(np.uint64)).sum(-1)
