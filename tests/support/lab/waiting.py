"""Polling for a condition, with a deadline that a busy machine can meet."""

from collections.abc import Callable

from tenacity import RetryError, Retrying, retry_if_result, stop_after_delay, wait_fixed

TIMEOUT_SECONDS = 90


class LabError(RuntimeError):
    """A lab operation failed or timed out."""


def wait_until[T](condition: Callable[[], T], what: str, timeout: float = TIMEOUT_SECONDS) -> T:
    """Return the condition's first truthy value."""
    polling = Retrying(
        retry=retry_if_result(lambda value: not value), stop=stop_after_delay(timeout), wait=wait_fixed(0.05)
    )
    try:
        return polling(condition)
    except RetryError:
        raise LabError(f"waited {timeout:g} s for {what}") from None
