"""Recorded metadata logs, and hand-built records for the states that they lack."""

from pathlib import Path
from zipfile import ZipFile

from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder

from kafka_audit.sources.metadata_log.records import _SCHEMAS, RecordType
from tests.support.paths import PROJECT_ROOT

FIXTURE_DIRECTORY = PROJECT_ROOT / "tests" / "fixtures" / "metadata_logs"
VERSIONS = ("3.0.2", "3.6.2", "4.4.0")
# A broker's password in every recorded log, and the salt of a SCRAM credential from 3.5.
SECRET = "not-a-real-password"
SECRET_KEY = "listener.name.plaintext.ssl.key.password"


def extract_log(directory: Path, version: str = VERSIONS[-1]) -> Path:
    """Write a controller's log directory into `directory`, and return its `__cluster_metadata-0`."""
    with ZipFile(FIXTURE_DIRECTORY / f"kafka-{version}.zip") as archive:
        archive.extractall(directory)
    return directory / "__cluster_metadata-0"


def encode_record(kind: RecordType, **fields: object) -> bytes:
    if kind not in _SCHEMAS:
        return bytes([1, kind, 0, 0])
    version, schema = _SCHEMAS[kind]
    return bytes([1, kind, version]) + schema.encode(fields, version=version, compact=True, tagged=True)


def append_batch(log: Path, *values: bytes) -> None:
    """Add a batch to the newest segment, a minute after the last one."""
    segment = max(file for file in log.glob("*.log") if file.stat().st_size)
    content = segment.read_bytes()
    *_, last = MemoryRecords(content)
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, batch_size=2**30)
    for index, value in enumerate(values):
        builder.append(index, last.max_timestamp + 60_000, None, value, [])
    # The checksum does not cover the base offset.
    segment.write_bytes(content + last.next_offset.to_bytes(8) + builder.build()[8:])
