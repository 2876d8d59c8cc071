"""Compares a failing incident with its last announcement to one destination."""

import json
import zlib
from datetime import datetime, timedelta

from kafka_audit.alerts.causes import UNJUDGED, Cause, get_worst_severity
from kafka_audit.alerts.grouping_rules import AUDIT_UNAVAILABLE
from kafka_audit.alerts.updates import Change
from kafka_audit.config.sections import AlertSettings
from kafka_audit.storage.ledger.tables import Announcement, Incident
from kafka_audit_spark.contract.enums import Severity

# An incident is worse once it is this many times the size that was announced.
GROWTH_FACTOR = 1.5


def create_announcement(incident: Incident, destination: str, now: datetime) -> Announcement:
    """Return an empty `Announcement` of `incident` for `destination`."""
    return Announcement(
        cluster=incident.cluster,
        incident_id=incident.id,
        destination=destination,
        announced_at=now,
        severity=Severity.WARNING,
        sizes={},
        expired_silences=[],
        subjects=_encode_subjects(set()),
    )


def detect_change(
    announcement: Announcement, incident: Incident, cause: Cause, now: datetime, settings: AlertSettings
) -> Change | None:
    # A clock that has stepped back must not delay the reminder.
    announcement.announced_at = min(announcement.announced_at, now)
    # Once the audit has seen part of the cluster for a while, losing all of it is a new worsening.
    is_partial = cause.key == AUDIT_UNAVAILABLE and not cause.is_unjudged
    if is_partial and now - announcement.announced_at >= settings.flap_window:
        announcement.sizes = announcement.sizes | {UNJUDGED: 0}
    if set(incident.expired_silences).difference(announcement.expired_silences):
        return Change.UNRECOVERED
    if _is_worse(announcement, cause):
        return Change.WORSENED
    is_due = timedelta() < settings.remind_every <= now - announcement.announced_at
    return Change.REMINDED if is_due else None


def list_new_subjects(announcement: Announcement, cause: Cause) -> list[str]:
    """Return the corrupt subjects of `cause` that `announcement` does not include."""
    if announcement.subjects is None:
        rows = cause.failing
        new = (
            cause.list_corrupt_subjects(rows[rows["since"] > announcement.announced_at]) if len(rows) else ()
        )
    else:
        new = cause.list_corrupt_subjects(cause.failing) - _decode_subjects(announcement)
    return sorted({subject for _, subject in new})


def record_announcement(announcement: Announcement, incident: Incident, cause: Cause, now: datetime) -> None:
    sizes = cause.count_subjects(cause.unsilenced)
    announcement.sizes = {name: max(size, announcement.sizes.get(name, 0)) for name, size in sizes.items()}
    announcement.severity = get_worst_severity([announcement.severity, cause.severity])
    announcement.expired_silences = incident.expired_silences
    subjects = _decode_subjects(announcement) | cause.list_corrupt_subjects(cause.failing)
    announcement.subjects = _encode_subjects(subjects)
    announcement.announced_at = now


def remove_repaired_subjects(announcement: Announcement, cause: Cause) -> None:
    """Remove repaired subjects from `announcement`, so that a recurrence is posted."""
    announced = _decode_subjects(announcement)
    if announced and (remaining := announced & cause.list_corrupt_subjects(cause.rows)) != announced:
        announcement.subjects = _encode_subjects(remaining)


def _is_worse(announcement: Announcement, cause: Cause) -> bool:
    if get_worst_severity([announcement.severity, cause.severity]) != announcement.severity:
        return True
    sizes = cause.count_subjects(cause.failing)
    has_grown = any(
        size and size >= GROWTH_FACTOR * announcement.sizes.get(name, size) for name, size in sizes.items()
    )
    return has_grown or bool(list_new_subjects(announcement, cause))


def _encode_subjects(subjects: set[tuple[str, str]]) -> bytes:
    return zlib.compress(json.dumps(sorted(subjects)).encode())


def _decode_subjects(announcement: Announcement) -> set[tuple[str, str]]:
    pairs = json.loads(zlib.decompress(announcement.subjects)) if announcement.subjects else []
    return {(check, subject) for check, subject in pairs}
