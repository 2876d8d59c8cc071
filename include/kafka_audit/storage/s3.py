"""An S3 store, as pyarrow and as Spark reach it. Both follow the standard AWS variables.

Credentials are never handled here. pyarrow's SDK finds them itself, and Spark's driver copies them from
its environment into the Hadoop configuration that it sends to the executors.
"""

import os
import re
from functools import cache

from pyarrow import fs

from kafka_audit.model.errors import AuditError

_CONNECT_TIMEOUT_SECONDS = 10
_REQUEST_TIMEOUT_SECONDS = 60
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_ADVICE = {
    r"ClassNotFound|NoClassDefFound": "that Spark lacks Hadoop's S3A, so start it with the properties "
    "that `kafka-audit spark-conf STORE` prints",
    r"NO_SUCH_BUCKET|NoSuchBucket|UnknownStore": "create the bucket, or correct its name",
    r"status (code: )?301|AuthorizationHeaderMalformed": "set AWS_REGION to the bucket's region",
    r"ACCESS_?DENIED|ACCESS_KEY|SIGNATURE|NoAuthWithAWS|status (code: )?403": "set AWS_ACCESS_KEY_ID and "
    "AWS_SECRET_ACCESS_KEY there to keys that may read, write, list and delete in the bucket",
    r"NETWORK_CONNECTION|Unable to execute HTTP": "check AWS_ENDPOINT_URL and the network",
}


class EndpointError(AuditError):
    """The AWS variables do not say where the bucket is."""


def is_s3(location: str) -> bool:
    return location.startswith("s3://")


def open_filesystem(location: str) -> tuple[fs.S3FileSystem, str]:
    """Return the file system, and the store's root in it."""
    root = location.removeprefix("s3://").rstrip("/")
    return _get_filesystem(root.partition("/")[0], get_endpoint(), get_region()), root


@cache
def _get_filesystem(bucket: str, endpoint: str | None, region: str | None) -> fs.S3FileSystem:
    # `from_uri` asks AWS for the bucket's region even when the bucket is somewhere else.
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region or fs.resolve_s3_region(bucket),
        connect_timeout=_CONNECT_TIMEOUT_SECONDS,
        request_timeout=_REQUEST_TIMEOUT_SECONDS,
    )


def describe_s3_error(cause: str) -> str:
    """Return the pyarrow or S3A error `cause` with advice appended and credentials masked."""
    for name in _CREDENTIALS:
        if len(value := os.environ.get(name, "").strip()) >= 8:
            cause = cause.replace(value, "***")
    advice = next(
        (text for pattern, text in _ADVICE.items() if re.search(pattern, cause, re.IGNORECASE)), None
    )
    return f"{cause}; {advice}" if advice else cause


def get_endpoint() -> str | None:
    name, url = _get_first_variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    if url and not re.fullmatch(r"https?://(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:\d{1,5})?/?", url, re.ASCII):
        raise EndpointError(f"{name} must be http://HOST[:PORT] or https://HOST[:PORT], and nothing more.")
    return url.rstrip("/") or None


def get_region() -> str | None:
    """Return the region, or None to resolve it from AWS. Other S3 servers accept us-east-1."""
    name, region = _get_first_variable("AWS_REGION", "AWS_DEFAULT_REGION")
    if not re.fullmatch(r"[\w-]*", region, re.ASCII):
        raise EndpointError(f"{name} must be a region's name, such as eu-west-1.")
    return region or ("us-east-1" if get_endpoint() else None)


def _get_first_variable(*names: str) -> tuple[str, str]:
    """Return the name and value of the first environment variable in `names` that is set."""
    values = ((name, os.environ.get(name, "").strip()) for name in names)
    return next(((name, value) for name, value in values if value), (names[0], ""))
