"""User-facing errors."""

from collections.abc import Iterable
from difflib import get_close_matches


class AuditError(Exception):
    """A failure whose message is one sentence that names the cause, and holds no secret."""


class SparkFailureError(AuditError):
    """Spark did not start or did not finish a job. That says nothing about the cluster."""


def format_unknown_name(kind: str, name: str, known_names: Iterable[str]) -> str:
    """Return a message that `name` is not a known `kind`, with the closest match in `known_names`."""
    nearest = get_close_matches(name, list(known_names), n=1, cutoff=0)
    return f"unknown {kind} {name!r}" + (f"; did you mean {nearest[0]!r}?" if nearest else "")
