"""Builds Arrow columns from buffers, through the public `Array.from_buffers`.

`pyarrow.array` imports pandas, even for a list. Encoding 1,000 znodes then takes 0.30 s of CPU time instead
of 0.01 s, and 200,000 take 0.63 s instead of 0.39 s.
"""

from collections.abc import Sequence
from itertools import repeat
from operator import is_not

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

Mask = NDArray[np.bool_]


def build_validity_mask(values: Sequence[object], missing: object = None) -> Mask:
    return np.fromiter(map(is_not, values, repeat(missing)), np.bool_, len(values))


def build_integer_array(kind: pa.DataType, values: ArrayLike, valid: Mask | None = None) -> pa.Array:
    native = np.ascontiguousarray(values, f"i{kind.byte_width}")
    return pa.Array.from_buffers(kind, len(native), [_build_bitmap(valid), pa.py_buffer(native)])


def build_binary_array(values: Sequence[bytes | None]) -> pa.Array:
    filled = [value or b"" for value in values]
    buffers = [
        _build_bitmap(build_validity_mask(values)),
        _build_offsets(filled),
        pa.py_buffer(b"".join(filled)),
    ]
    return pa.Array.from_buffers(pa.binary(), len(values), buffers)


def build_string_array(values: Sequence[str]) -> pa.Array:
    joined = "".join(values)
    offsets = _build_offsets(values if joined.isascii() else [value.encode() for value in values])
    return pa.Array.from_buffers(pa.string(), len(values), [None, offsets, pa.py_buffer(joined.encode())])


def build_string_list_array(values: Sequence[Sequence[str] | None]) -> pa.Array:
    items = build_string_array([item for value in filter(None, values) for item in value])
    buffers = [_build_bitmap(build_validity_mask(values)), _build_offsets([value or () for value in values])]
    return pa.Array.from_buffers(pa.list_(pa.string()), len(values), buffers, children=[items])


def _build_offsets(values: Sequence[Sequence[object]]) -> pa.Buffer:
    offsets = np.zeros(len(values) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, values), np.int32, len(values)), out=offsets[1:])
    return pa.py_buffer(offsets)


def _build_bitmap(valid: Mask | None) -> pa.Buffer | None:
    return None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
