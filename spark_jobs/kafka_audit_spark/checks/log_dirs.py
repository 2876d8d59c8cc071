"""The brokers' log directories."""

from datetime import timedelta

from kafka_audit_spark.checks.declaration import Violation, check
from kafka_audit_spark.contract.enums import Action, Kind, Tag
from kafka_audit_spark.contract.snapshot import Capability
from kafka_audit_spark.contract.tables import LOG_DIRS
from kafka_audit_spark.expressions import functions as f
from kafka_audit_spark.expressions.columns import coalesce_false, format_message
from kafka_audit_spark.expressions.functions import col, when
from kafka_audit_spark.expressions.units import format_bytes, format_milliseconds

_FORECAST_MS = timedelta(hours=12) / timedelta(milliseconds=1)
# A rate over a shorter period can be a single burst of writes.
_MIN_RATE_PERIOD_MS = timedelta(minutes=15) / timedelta(milliseconds=1)


@check(
    "log-dir-offline",
    LOG_DIRS,
    Kind.HEALTH,
    critical=True,
    requires=(Capability.LOG_DIRS,),
    harm="Its replicas serve nothing and never catch up, although the broker stays registered.",
    remedy="Fix or replace the disk, then restart that broker: Kafka never retries an offline directory. "
    "Restart no other broker meanwhile. If a partition is offline, keep the disk: it may hold the only "
    "complete copy.",
    actions=(Action.DESCRIBE_LOG_DIRS,),
    tags=(Tag.BROKER_SYMPTOM,),
    needs="each broker's response to DescribeLogDirs",
)
def log_dir_offline() -> Violation:
    """A broker has taken a log directory offline after an I/O error.

    A refused request is not a failed disk. A broker whose only directory fails shuts down instead.
    """
    return Violation(
        when=col("is_offline"),
        message=f.lit("the log directory is offline, and its replicas cannot catch up"),
        brokers=f.array("broker"),
    )


@check(
    "log-dir-filling",
    LOG_DIRS,
    Kind.HEALTH,
    requires=(Capability.LOG_DIRS,),
    harm="A full directory goes offline, and a broker without another one shuts down.",
    remedy="Enlarge the volume, or move replicas to other brokers. Shortening retention also frees space, "
    "but deletes records for good. Never remove segment files by hand.",
    actions=(Action.DESCRIBE_LOG_DIRS,),
    parameter="min_free_disk_percentage",
    needs="each broker's response to DescribeLogDirs, which has free space from Kafka 3.3",
)
def log_dir_filling() -> Violation:
    """A log directory's volume is nearly full.

    It has less than min_free_disk_percentage free, or less than three times that and would be full within
    12 hours at the last hour's rate. Fast growth on an emptier volume, as in a reassignment, is normal, and
    the rate counts only with 15 minutes of history. Directories that share a volume each report it.
    """
    free_percentage = 100.0 * col("usable_bytes") / col("total_bytes")
    threshold, oldest = col("audit_settings.min_free_disk_percentage"), f.get("samples", 0)
    growth, elapsed_ms = oldest["usable_bytes"] - col("usable_bytes"), col("now") - oldest["at"]
    remaining_ms = when((growth > 0) & (elapsed_ms > 0), col("usable_bytes") / growth * elapsed_ms)
    is_fast = coalesce_false((remaining_ms < _FORECAST_MS) & (elapsed_ms >= _MIN_RATE_PERIOD_MS))
    fills_soon = (free_percentage < 3 * threshold) & is_fast
    return Violation(
        when=~col("is_offline") & ((free_percentage < threshold) | fills_soon),
        message=format_message(
            "%s of %s (%s%%) is free%s",
            *(format_bytes(col("usable_bytes")), format_bytes(col("total_bytes")), f.floor(free_percentage)),
            when(
                remaining_ms.isNotNull(),
                format_message("; full in %s at the recent rate", format_milliseconds(remaining_ms)),
            )
            .when(growth <= 0, "; it has not grown recently")
            .otherwise(""),
        ),
        brokers=f.array("broker"),
    )
