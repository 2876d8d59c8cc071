"""Whether a migration to KRaft could convert a quota or a credential. Only capture sees these values."""

import re

_MECHANISMS = ("SCRAM-SHA-256", "SCRAM-SHA-512")
# What Java's Double.parseDouble, Base64.getDecoder and Integer.parseInt accept.
_DOUBLE = re.compile(
    r"[\0- ]*[+-]?(NaN|Infinity|((\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?"
    r"|0[xX]([\da-fA-F]+(\.[\da-fA-F]*)?|\.[\da-fA-F]+)[pP][+-]?\d+)[fFdD]?)[\0- ]*",
    re.ASCII,
)
_BASE64 = re.compile(r"([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}(==)?|[A-Za-z0-9+/]{3}=?)?")
_INTEGER = re.compile(r"[+-]?\d{1,10}")
_CREDENTIAL = {"salt": _BASE64, "stored_key": _BASE64, "server_key": _BASE64, "iterations": _INTEGER}


def is_convertible(key: str, value: str) -> bool:
    """Kafka takes every setting but a credential for a number, whether it knows the name or not."""
    if key not in _MECHANISMS:
        return bool(_DOUBLE.fullmatch(value))
    tokens = [token.partition("=") for token in value.rstrip(",").split(",")]
    fields = {name: text for name, _, text in tokens}
    return (
        all(equals for _, equals, _ in tokens)
        and fields.keys() == _CREDENTIAL.keys()
        and all(form.fullmatch(fields[name]) for name, form in _CREDENTIAL.items())
        and -(2**31) <= int(fields["iterations"]) < 2**31
    )
