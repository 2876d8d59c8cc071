"""The question and the answer of `changes`. `changes --format json` prints the answer."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo

from pydantic import AwareDatetime, BaseModel

from kafka_audit.model.result import Verdict


@dataclass(frozen=True)
class ChangeQuery:
    cluster: str
    since: datetime
    until: datetime
    zone: tzinfo = UTC
    topics: list[str] = field(default_factory=list)
    brokers: list[int] = field(default_factory=list)
    # The maximum number of changes listed for each kind in a cause; None for all.
    examples: int | None = None


class Change(BaseModel):
    kind: str
    subject: str
    topic: str | None
    partition: int | None
    # The zxid and time of the znode's last write; None for a deletion.
    zxid: int | None
    time: AwareDatetime | None
    # The record's offset, for a change that was read from a metadata log.
    offset: int | None = None
    message: str


class Cause(BaseModel):
    """The changes between two audits that have the same cause."""

    cause: str
    # When the two audits were captured.
    after: AwareDatetime
    before: AwareDatetime
    zxid: int | None
    first: AwareDatetime | None
    last: AwareDatetime | None
    counts: dict[str, int]
    changes: list[Change]


class Changes(BaseModel):
    name: str
    since: AwareDatetime
    until: AwareDatetime
    time_zone: str
    # `pass` if the audits span the period, `warn` if only a part, `unknown` if there was nothing to compare.
    verdict: Verdict = Verdict.UNKNOWN
    problem: str | None = None
    audits: int = 0
    # The capture time of the last audit that was compared.
    compared_until: AwareDatetime | None = None
    notes: list[str] = []
    causes: list[Cause] = []
