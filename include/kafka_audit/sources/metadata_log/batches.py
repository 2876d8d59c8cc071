"""Reads the record batches of a checkpoint and of the segments after it, and verifies them."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kafka.errors import KafkaError
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatch

from kafka_audit.model.errors import AuditError
from kafka_audit.sources.metadata_log.files import LogFiles
from kafka_audit.sources.metadata_log.records import Fields, RecordType, decode_control_record, decode_record

_BATCH_HEADER = DefaultRecordBatch.HEADER_STRUCT


class Record(NamedTuple):
    kind: RecordType
    fields: Fields
    offset: int
    time_ms: int


class Batch(NamedTuple):
    """Records that take effect together."""

    records: list[Record]
    epoch: int
    next_offset: int
    time_ms: int


def read_checkpoint(files: LogFiles) -> Batch | None:
    """Return the whole checkpoint as one batch, dated by the last record that it covers."""
    if files.checkpoint is None:
        return None
    batches = list(_read_file(files.checkpoint, 0, files.checkpoint.read_bytes()))
    records = [record for batch in batches for record in batch.records]
    if not records or records[-1].kind is not RecordType.SNAPSHOT_FOOTER:
        raise _build_damage_error(files.checkpoint)
    # A checkpoint that was written when the storage was formatted covers no record.
    time_ms = max(records[0].fields.get("time_ms", 0), 0) or batches[0].time_ms
    return Batch(records, batches[-1].epoch, files.start_offset, time_ms)


def read_segments(files: LogFiles, notes: list[str]) -> Iterator[Batch]:
    """Yield the batches after the checkpoint. A transaction's records come with its last batch, or never."""
    pending: list[Record] | None = None
    for batch in _read_contiguous_batches(files, notes):
        committed = []
        for record in batch.records:
            if record.kind is RecordType.BEGIN_TRANSACTION:
                pending = []
            elif record.kind is RecordType.ABORT_TRANSACTION:
                pending = None
            elif record.kind is RecordType.END_TRANSACTION:
                committed += pending or []
                pending = None
            elif pending is None or record.kind is RecordType.LEADER_CHANGE:
                committed.append(record)
            else:
                pending.append(record)
        yield batch._replace(records=committed)
    if pending is not None:
        notes.append("The metadata log ends in an unfinished transaction, which was not applied.")


def _read_contiguous_batches(files: LogFiles, notes: list[str]) -> Iterator[Batch]:
    offset = files.start_offset
    for segment in files.segments:
        if int(segment.stem) > offset:
            raise AuditError(
                f"{segment.parent} lacks offsets {offset} to {int(segment.stem) - 1}, so a segment or a "
                "checkpoint is missing or cut short; copy the directory again."
            )
        content = segment.read_bytes()
        end_offset = int(segment.stem)
        for batch in _read_file(segment, end_offset, content, skip_before=offset):
            end_offset = batch.next_offset
            if end_offset > offset:
                yield batch
        offset = max(offset, end_offset)
        if tail := content[MemoryRecords(content).valid_bytes() :]:
            if not _is_torn_write(tail, end_offset):
                raise _build_damage_error(segment)
            notes.append(f"{segment.name} ends in an incomplete batch, which was not applied.")


def _read_file(path: Path, offset: int, content: bytes, skip_before: int = 0) -> Iterator[Batch]:
    """Yield the complete batches of a file that starts at `offset`, with the records from `skip_before`."""
    try:
        for batch in MemoryRecords(content):
            if not isinstance(batch, DefaultRecordBatch) or batch.base_offset != offset:
                raise _build_damage_error(path)
            offset, records = batch.next_offset, []
            if offset > skip_before:
                if not batch.validate_crc():
                    raise _build_damage_error(path)
                records = _decode_batch(batch, skip_before)
            yield Batch(records, batch.leader_epoch, offset, batch.max_timestamp)
    except KafkaError, ValueError, struct.error:
        # The cause can quote a record, which may hold a secret.
        raise _build_damage_error(path) from None


def _decode_batch(batch: Any, skip_before: int) -> list[Record]:
    is_control = batch.is_control_batch
    return [
        Record(*decoded, record.offset, record.timestamp)
        for record in batch
        if record.offset >= skip_before
        and (
            decoded := decode_control_record(record.type, record.value)
            if is_control
            else decode_record(record.value)
        )
    ]


def _is_torn_write(tail: bytes, offset: int) -> bool:
    """Return whether `tail` is the start of a batch at `offset`, and not a batch with a damaged length."""
    if not tail.startswith(offset.to_bytes(8)[: len(tail)]):
        return False
    if len(tail) < _BATCH_HEADER.size:
        return True
    batch = DefaultRecordBatch(tail)
    return not batch.validate_crc() and batch.next_offset.to_bytes(8) not in tail[_BATCH_HEADER.size :]


def _build_damage_error(path: Path) -> AuditError:
    return AuditError(f"{path} is damaged; copy it again, or from another node.")
