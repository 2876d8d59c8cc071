"""Reads the little JSON that capture must understand."""

import json
import re
from itertools import accumulate, takewhile
from typing import Any

# Jackson's limits.
_MAX_DIGITS = 1000
MAX_NESTING_DEPTH = 1000
_DEPTH_CHANGES = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_NON_BRACKETS = bytes(set(range(256)) - _DEPTH_CHANGES.keys())
_MANY_DIGITS = re.compile("[0-9]{20}")


def _reject_token(word: str) -> None:
    raise ValueError(f"Kafka's JSON has no {word}")


def _parse_integer(digits: str) -> int:
    if len(digits.lstrip("-")) > _MAX_DIGITS:
        _reject_token("number this long")
    return int(digits)


_DECODER = json.JSONDecoder(parse_constant=_reject_token)
# It calls back for every number, and assignments hold little else.
_COUNTING_DECODER = json.JSONDecoder(parse_constant=_reject_token, parse_int=_parse_integer)


def _is_nested_too_deeply(text: str) -> bool:
    """Scan the text, because the parsed value lacks what a repeated key has replaced."""
    if not text.startswith(("[", "{")) or text.count("[") + text.count("{") <= MAX_NESTING_DEPTH:
        return False
    outside_strings = "".join(text.replace("\\\\", "").replace('\\"', "").split('"')[::2])
    brackets = outside_strings.encode().translate(None, _NON_BRACKETS)
    # The first value ends where the depth returns to 0.
    return max(takewhile(bool, accumulate(map(_DEPTH_CHANGES.__getitem__, brackets)))) > MAX_NESTING_DEPTH


def parse_first_json_value(data: bytes) -> Any:
    """Like Kafka, detect the encoding and ignore whatever follows the value. Raises `ValueError`."""
    text = data.decode(json.detect_encoding(data)).lstrip()
    if _is_nested_too_deeply(text):
        _reject_token(f"nesting deeper than {MAX_NESTING_DEPTH} levels")
    might_overflow = len(text) > _MAX_DIGITS and _MANY_DIGITS.search(text)
    return (_COUNTING_DECODER if might_overflow else _DECODER).raw_decode(text)[0]
