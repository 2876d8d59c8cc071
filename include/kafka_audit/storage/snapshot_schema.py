"""The Arrow schema of a snapshot file, and the tables that hold the brokers' responses."""

from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any

import pyarrow as pa
import pyarrow.json
from pydantic_core import to_json

from kafka_audit_spark.contract.snapshot import COLUMNS, RESPONSE_FIELDS, FieldType, Response

# One response row, with the keys in `RESPONSE_FIELDS`. A missing key is stored as null.
type Record = dict[str, Any]
type Responses = dict[Response, list[Record]]

_RECORDS_PER_TABLE = 10_000
_SCALAR_TYPES = {
    "string": pa.string(),
    "binary": pa.binary(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "bigint": pa.int64(),
    "array<string>": pa.list_(pa.string()),
}


def _get_arrow_type(field_type: FieldType) -> pa.DataType:
    if isinstance(field_type, dict):
        return pa.struct({name: _get_arrow_type(child) for name, child in field_type.items()})
    if isinstance(field_type, list):
        return pa.list_(_get_arrow_type(field_type[0]))
    return _SCALAR_TYPES[field_type]


def build_schema(roles: Iterable[Response] = ()) -> pa.Schema:
    """Return the znode columns, followed by the column of each of `roles`."""
    return pa.schema(_get_arrow_type({**COLUMNS, **{role.value: RESPONSE_FIELDS[role] for role in roles}}))


def build_response_tables(snapshot_id: str, responses: Responses) -> Iterator[pa.Table]:
    """Yield tables with the schema `build_schema(responses)`. Raise if a record does not match its fields.

    Arrow's JSON reader converts the records, because `Table.from_pylist` imports pandas, which takes 0.25 s.
    """
    parse_options = pa.json.ParseOptions(build_schema(responses), unexpected_field_behavior="error")
    for role, records in responses.items():
        for batch in batched(records, _RECORDS_PER_TABLE, strict=False):
            lines = b"\n".join(to_json({"snapshot": snapshot_id, "role": role, role: row}) for row in batch)
            read_options = pa.json.ReadOptions(use_threads=False, block_size=len(lines))
            yield pa.json.read_json(pa.BufferReader(lines), read_options, parse_options)
