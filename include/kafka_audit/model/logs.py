"""Logging for the command line and its child processes, with secrets redacted."""

import logging
import os
import re
import sys

VERBOSE_VARIABLE = "KAFKA_AUDIT_VERBOSE"

_LOGGER = logging.getLogger("kafka_audit")
_REDACTED = "[redacted]"
# A URL's password, a Spark Connect token, a Slack webhook's path and a Slack token.
_SECRET_PATTERN = re.compile(r"(://[^/\s:@]*:)[^\s/]+(?=@)|(token=)[^\s;&]+|(/services/)\S+|xox[a-z]-[\w-]+")
_SECRET_VARIABLE_PATTERN = re.compile(r"(KAFKA_AUDIT|AWS)_\w*(PASSWORD|TOKEN|WEBHOOK_URL|ACCESS_KEY)\Z")
# Replacing a shorter value would garble unrelated text.
_MIN_SECRET_LENGTH = 6


def redact_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= _MIN_SECRET_LENGTH and _SECRET_VARIABLE_PATTERN.match(name):
            text = text.replace(value, _REDACTED)
    return _SECRET_PATTERN.sub(lambda match: "".join(match.groups("")) + _REDACTED, text)


class _RedactingHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because the progress spinner replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(redact_secrets(self.format(record)), file=sys.stderr)


def configure_logging() -> None:
    """Write warnings to standard error and, if KAFKA_AUDIT_VERBOSE is set, one line for each stage."""
    handler = _RedactingHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    _LOGGER.handlers = [handler]
    is_verbose = os.environ.get(VERBOSE_VARIABLE, "").lower() not in ("", "0", "false", "no")
    _LOGGER.setLevel(logging.INFO if is_verbose else logging.WARNING)


def log_stage(stage: str, cluster: str, seconds: float, **details: object) -> None:
    fields = {"stage": stage, "cluster": cluster, "seconds": f"{seconds:.2f}", **details}
    _LOGGER.info("%s", " ".join(f"{name}={value}" for name, value in fields.items()))
