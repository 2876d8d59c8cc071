"""Converts an expectation's values to the type of its column.

Great Expectations compares without converting, so `[true]` would never match the setting `"true"`, and a
policy that forbids that value would pass.
"""

import json
import re
from typing import Any

import pandas as pd

from kafka_audit_gates.suite import ExpectationJson, SuiteError, get_column

_BOOLEANS = {"true": True, "false": False}
_LIST_SEPARATOR = re.compile(r"\s*,\s*")
_VALUE_ARGUMENTS = ("value_set", "min_value", "max_value")
# In the other types, `min_value` and `max_value` bound a count, a length or a proportion.
_VALUE_TYPE_SUFFIXES = ("_set", "values_to_be_between", "min_to_be_between", "max_to_be_between")


def convert_arguments(expectation: ExpectationJson, frame: pd.DataFrame, source: str) -> ExpectationJson:
    """Raises `SuiteError` for a value that the column can never hold. `source` names the suite's file."""
    kwargs, column = dict(expectation["kwargs"]), get_column(expectation)
    try:
        if expectation["type"].endswith(_VALUE_TYPE_SUFFIXES) and column in frame:
            for name in kwargs.keys() & _VALUE_ARGUMENTS:
                kwargs[name] = _convert_value(kwargs[name], frame[column])
        if "row_condition" in kwargs:
            kwargs["row_condition"] = _convert_condition(kwargs["row_condition"], frame)
    except ValueError as error:
        raise SuiteError(f"{source}: {expectation['type']}: {error}.") from error
    return expectation | {"kwargs": kwargs}


def _convert_condition(condition: Any, frame: pd.DataFrame) -> Any:
    match condition:
        case {"conditions": list(parts)}:
            return condition | {"conditions": [_convert_condition(part, frame) for part in parts]}
        case {"column": {"name": str(column)}, "parameter": parameter} if column in frame:
            return condition | {"parameter": _convert_value(parameter, frame[column])}
        case _:
            return condition


def _convert_value(value: Any, column: pd.Series[Any]) -> Any:
    if isinstance(value, list):
        return [_convert_value(item, column) for item in value]
    present = column.dropna()
    if present.empty or not isinstance(value, str | int | float):
        return value
    text = value.strip() if isinstance(value, str) else json.dumps(value)
    is_boolean = pd.api.types.is_bool_dtype(present.infer_objects())
    if is_boolean or (column.name != "topic" and present.isin(list(_BOOLEANS)).all()):
        if text.lower() not in _BOOLEANS:
            raise ValueError(f"{column.name} is true or false, not {value!r}")
        return _BOOLEANS[text.lower()] if is_boolean else text.lower()
    if not pd.api.types.is_numeric_dtype(present):
        return _LIST_SEPARATOR.sub(",", text)
    try:
        return pd.to_numeric(pd.Series([text])).item()
    except ValueError:
        raise ValueError(f"{column.name} is a number, not {value!r}") from None
