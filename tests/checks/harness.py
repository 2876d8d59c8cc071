"""Cases: tests that write a cluster's tree in steps, and list the expected findings of each audit.

All selected cases are written and captured first, and then audited together, once for each `plan`. A case
can inspect its steps after a bare `yield`.
"""

from dataclasses import dataclass
from inspect import isgenerator

import pytest

from kafka_audit_spark.checks.catalogue import CHECKS
from tests.support.builder import Cluster
from tests.support.builder.batch import SIZING_CHECKS

MINUTE = 60
DAY = 86_400
# Every further step would cost each test run one more Spark job.
MAX_STEPS = 4

# What a site would have configured. At 100%, moving a leader is no finding.
_DEFAULT_AUDIT_SETTINGS = {"min_insync_replicas": 1, "leader_imbalance_percentage": 100}


class AuditedCluster(Cluster):
    """A cluster that is audited as it goes."""

    def __init__(self, sessions, batch, **options):
        super().__init__(sessions, **options)
        self.batch = batch
        self.expected = []
        self.shows_sizing = False

    @property
    def last(self):
        return self.expected[-1][0] if self.expected else None

    def expect(self, *labels, says="", tree=None, grace=0, **audit):
        """Audit now: the findings must be exactly `labels`, and one of their messages hold `says`.

        `grace=None` leaves each check its own. `tree` is another tree to find under this cluster's name.
        """
        assert len(self.expected) < MAX_STEPS
        step = self.batch.capture(
            tree or self, self.last, **_DEFAULT_AUDIT_SETTINGS | {"grace_seconds": grace} | audit
        )
        step.shows_sizing = self.shows_sizing
        self.expected.append((step, sorted(labels), says))
        return step

    def verify(self):
        for step, labels, says in self.expected:
            messages = "; ".join(finding.message for finding in step.findings)
            assert step.labels == labels, f"step {step.depth + 1} found {step.labels}: {messages}"
            assert says in messages, f"step {step.depth + 1} said: {messages}"


@dataclass(eq=False)
class Case:
    write: object
    kind: str
    checks: tuple[str, ...]
    options: dict
    arguments: tuple = ()

    def prepare(self, sessions, batch):
        """Write and capture. Returns what to call once the batch has run."""
        story = AuditedCluster(sessions, batch, **self.options)
        story.shows_sizing = not SIZING_CHECKS.isdisjoint(self.checks)
        rest = self.write(story, *self.arguments)
        if isgenerator(rest):
            next(rest)
        else:
            assert story.expected, "the case expects nothing"

        def verify():
            story.verify()
            for check in self.checks:
                self._verify_kind(check, story.last)
            if isgenerator(rest):
                next(rest, None)

        return verify

    def _verify_kind(self, check, step):
        found = {finding.check for finding in step.findings}
        assert check in CHECKS
        assert (check in found) == (self.kind == "fails"), f"{check} against {found}"
        if self.kind == "explained":
            assert len(found) == 1, f"{found} is not one explanation"
        elif self.kind != "fails":
            assert (check in step.unchecked) == (self.kind == "cannot_tell"), f"{check}: {step.unchecked}"


def _build_test(write, cases, ids):
    @pytest.mark.parametrize("case", cases, ids=ids)
    def test(verify_case, case, plan):
        verify_case(case, plan)

    test.__name__, test.cases = write.__name__, cases
    return test


def _build_decorator(kind):
    def with_checks(*checks, **options):
        return lambda write: _build_test(write, [Case(write, kind, checks, options)], [kind])

    return with_checks


def for_each(names, **options):
    """One story for each name, which the function takes as its second argument."""
    return lambda write: _build_test(
        write, [Case(write, "story", (), options, (n,)) for n in names], list(names)
    )


# Each takes the checks that the case's last step is about, and options for the `Cluster`.
fails = _build_decorator("fails")
# A legal look-alike: the checks ran, and found nothing.
passes = _build_decorator("passes")
# Data is missing, and the checks are listed as not checked...
cannot_tell = _build_decorator("cannot_tell")
# ...or one other finding explains why they report nothing.
explained = _build_decorator("explained")
scenario = _build_decorator("story")
