"""Read an offline W&B run back from its record log."""

import json
import struct

from wandb.proto.wandb_internal_pb2 import Record

BLOCK_BYTES, FILE_HEADER_BYTES, CHUNK_HEADER_BYTES = 32768, 7, 7


def _parse_records(data):
    position, parts = FILE_HEADER_BYTES, b""
    while position + CHUNK_HEADER_BYTES <= len(data):
        if (remaining_bytes := BLOCK_BYTES - position % BLOCK_BYTES) < CHUNK_HEADER_BYTES:
            position += remaining_bytes
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        position += CHUNK_HEADER_BYTES + length
        parts += data[position - length : position]
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(parts)
            parts = b""


def read_offline_records(run_directory):
    return [list(_parse_records(path.read_bytes())) for path in run_directory.glob("wandb/offline-run-*/*.wandb")]


def read_offline_runs(run_directory):
    """Each run's name, with its record and its logged rows."""
    runs = {}
    for records in read_offline_records(run_directory):
        run = next(record.run for record in records if record.HasField("run"))
        rows = [
            {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
            for record in records
            if record.HasField("history")
        ]
        runs[run.display_name] = run, rows
    return runs
