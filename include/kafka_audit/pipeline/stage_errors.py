"""The one exception boundary, which confines a stage's failure to its cluster."""

import logging
import traceback
from collections.abc import Callable
from pathlib import Path

from kafka_audit.model.errors import AuditError

_LOGGER = logging.getLogger(__name__)


class StageCrashError(AuditError):
    """A stage raised an unexpected exception. Its text may hold a secret, so only the log has it."""


def run_stage[T](stage: str, cluster: str, function: Callable[[], T]) -> T | AuditError:
    """Return the result of `function`, or the error that it raised, which is logged with its cause."""
    try:
        return function()
    except AuditError as error:
        _LOGGER.info("The %s stage failed for cluster %s.", stage, cluster, exc_info=error)
        return error
    except Exception as error:
        _LOGGER.exception("The %s stage failed for cluster %s.", stage, cluster)
        frame = traceback.extract_tb(error.__traceback__)[-1]
        location = f"{Path(frame.filename).name}:{frame.lineno}"
        return StageCrashError(
            f"The {stage} stage raised {type(error).__name__} at {location}; "
            "the audit's log has the traceback."
        )
