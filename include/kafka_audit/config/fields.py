"""The field types of the settings, and their parsers."""

import os
import re
from datetime import timedelta
from difflib import get_close_matches
from ipaddress import IPv6Address
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

import pytimeparse
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    SecretStr,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from kafka_audit.model.errors import format_unknown_name

# pytimeparse would also take a sign, `1:30`, and `1M` as one minute. The digit limit fits a `timedelta`.
_DURATION = re.compile(r"(\d{1,7}(\.\d+)? ?[a-z]+ ?){1,5}")
_BUCKET = re.compile(r"s3://[A-Za-z0-9][\w.-]+(/[\w.=+-]+)*/?", re.ASCII)
_HOST = re.compile(r"(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:(?P<port>[0-9]{1,5}))?")


class Section(BaseModel):
    """A mapping in the config file. A key that is misspelt is an error; one left empty is unset."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key, value in given.items():
            if key not in cls.model_fields:
                raise ValueError(cls._describe_unknown_key(str(key), value))
        return {key: value for key, value in given.items() if value is not None}

    @classmethod
    def _describe_unknown_key(cls, key: str, value: object) -> str:
        """Quote `key` only if it cannot be part of a secret: YAML reads `{password: ab,cd}` as two keys."""
        is_identifier = value is not None and re.fullmatch(r"[A-Za-z_][\w-]*", key)
        if is_identifier and ("password" not in cls.model_fields or get_close_matches(key, cls.model_fields)):
            return format_unknown_name("key", key, cls.model_fields)
        return (
            "unknown key, not shown because it may hold a secret; put a space after each colon, quote a "
            f"value that has a comma, and use only {', '.join(cls.model_fields)}"
        )


def redact_unparsed_secrets(text: str) -> str:
    """Without a space after its colon, YAML reads `password:VALUE` as a key, or as part of another value."""
    return re.sub(r"(password|token|_url):\S.*", r"\1:[redacted]", text)


def format_validation_error(error: ValidationError, *prefix: str) -> str:
    """Name each problem and its key path, which starts with `prefix`, and quote no input."""
    problems = []
    for problem in error.errors():
        key_path = ".".join(str(part) for part in (*prefix, *problem["loc"]) if part != "[key]")
        is_section = problem["type"] in ("model_type", "dict_type")
        message = "must be a mapping of keys to values" if is_section else problem["msg"]
        message = message.removeprefix("Value error, ")
        key_path, message = redact_unparsed_secrets(key_path), redact_unparsed_secrets(message)
        problems.append(f"{key_path}: {message}" if key_path else message)
    return "; ".join(problems)


def parse_duration(value: Any) -> timedelta:
    """Read seconds, or a number with a unit such as `90s`, `5m`, `4h`, `2d` or `1w`."""
    if isinstance(value, timedelta):
        return value
    text = re.sub(r"\A[\d.]+\Z", r"\g<0>s", str(value).strip())
    if not _DURATION.fullmatch(text) or (seconds := pytimeparse.parse(text)) is None:
        raise ValueError(f"{value!r} is not a duration; write seconds, or 90s, 5m, 4h, 2d")
    return timedelta(seconds=seconds)


def parse_list(value: Any) -> Any:
    """Split a comma-separated string into a list. Return any other value unchanged."""
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _is_host(host: str) -> bool:
    """The resolver raises on an empty or overlong label, and kazoo on brackets around anything but IPv6."""
    try:
        return bool(IPv6Address(host[1:-1]) if host.startswith("[") else host.encode("idna"))
    except ValueError:
        return False


def parse_connect_string(value: Any) -> str:
    """Normalise hosts and chroot to `host:port,host:port/chroot`."""
    entries = parse_list(value)
    if not isinstance(entries, list) or not entries:
        raise ValueError("must be HOST:PORT[,HOST:PORT...][/CHROOT]")
    hosts, chroots = [], set()
    for entry in entries:
        address, _, chroot = str(entry).strip().partition("/")
        match = _HOST.fullmatch(address)
        if not match or not _is_host(match["host"]) or not 0 < int(match["port"] or 2181) < 65536:
            raise ValueError(f"{address.rpartition('@')[2]!r} is not HOST:PORT")
        hosts.append(f"{match['host']}:{match['port'] or 2181}")
        chroots.add("".join(f"/{part}" for part in chroot.split("/") if part))
    if len(chroots - {""}) > 1:
        raise ValueError("the hosts name different chroots")
    return ",".join(hosts) + max(chroots)


def resolve_location(value: str | Path, base: Path) -> str:
    """Resolve a directory against `base`. Return an `s3://` URL without its trailing slash."""
    url = urlsplit(str(value))
    if url.scheme == "s3":
        return str(value).rstrip("/")
    return str((base / _expand_home(unquote(url.path) if url.scheme == "file" else value)).resolve())


def _expand_home(path: str | Path) -> Path:
    """Unlike `Path.expanduser`, leave the `~NAME` of an unknown user as it is and raise nothing."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _validate_location(value: Any, info: ValidationInfo) -> str:
    if "://" in str(value) and not str(value).startswith(("s3://", "file://")):
        raise ValueError("must be a directory or an s3:// URL")
    # The store's address is printed, so it must hold no credential.
    if str(value).startswith("s3://") and not _BUCKET.fullmatch(str(value)):
        raise ValueError(
            "must be s3://BUCKET/FOLDER in letters, digits and ._-=+; "
            "keys and the endpoint go in the AWS_* variables"
        )
    return resolve_location(str(value), info.context or Path.cwd())


def _validate_local_file(value: Any, info: ValidationInfo) -> str:
    # Symlinks are not resolved, because a mounted secret is rotated by replacing its symlink.
    if "\n" in str(value):
        raise ValueError("must be a file's path, not its content")
    return str(((info.context or Path.cwd()) / _expand_home(str(value))).absolute())


def _require_string(secret: Any) -> Any:
    # YAML has already turned 0012 into 12.
    if not isinstance(secret, str | SecretStr):
        raise ValueError("must be quoted")
    return secret


def _require_positive_duration(duration: timedelta) -> timedelta:
    if duration <= timedelta(0):
        raise ValueError("must be longer than zero")
    return duration


def _validate_cluster_name(name: str) -> str:
    # The name becomes a directory name and part of a DAG id.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name) or ".." in name:
        raise ValueError(
            "a cluster name has up to 100 letters, digits, '.', '_' and '-', a letter or digit first"
        )
    return name


def _validate_topic_pattern(pattern: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._*?-]+", pattern):
        raise ValueError(f"{pattern!r} is not a topic pattern; use a name with * and ?, such as 'tmp-*'")
    return pattern


Duration = Annotated[timedelta, BeforeValidator(parse_duration)]
PositiveDuration = Annotated[Duration, AfterValidator(_require_positive_duration)]
Password = Annotated[SecretStr, BeforeValidator(_require_string)]
ConnectString = Annotated[str, BeforeValidator(parse_connect_string)]
Location = Annotated[str, BeforeValidator(_validate_location)]
LocalFile = Annotated[str, BeforeValidator(_validate_local_file)]
ClusterName = Annotated[str, AfterValidator(_validate_cluster_name)]
TopicPatterns = Annotated[
    list[Annotated[str, AfterValidator(_validate_topic_pattern)]], BeforeValidator(parse_list)
]
