"""Lists of topic names, outside Spark."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import accumulate

from kafka_audit.model.formatting import format_count

# Slack cuts a line at 500 characters, and the advice that follows the names must fit.
_MAX_NAME_CHARACTERS = 200


def matches_any_pattern(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def remove_excluded_topics(names: Iterable[str], exclude_topics: Sequence[str]) -> list[str]:
    return sorted(name for name in names if not matches_any_pattern(name, exclude_topics))


def format_topic_names(names: Sequence[str]) -> str:
    """Return text such as `3 topics: a, b and 1 more`."""
    lengths = accumulate(len(f"{name}, ") for name in names)
    shown = names[: max(1, sum(length <= _MAX_NAME_CHARACTERS for length in lengths))]
    rest = f" and {len(names) - len(shown):,} more" if len(shown) < len(names) else ""
    return f"{format_count(len(names), 'topic')}: {', '.join(shown)}{rest}"
