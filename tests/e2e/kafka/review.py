"""Audits a whole timeline in few Spark jobs, where the check stage would need one for each snapshot."""

from collections import Counter
from dataclasses import replace

from kafka_audit.pipeline.stages.check import build_audit_request
from kafka_audit.storage.context import ClusterContext
from kafka_audit.storage.manifest import read_run_manifest
from kafka_audit.storage.store import Store
from kafka_audit_spark.checks.catalogue import CHECKS
from kafka_audit_spark.contract.enums import Severity
from tests.e2e.kafka.timeline import build_lab_settings
from tests.support.builder.batch import Batch, Step

AUDITS_PER_JOB = 400


class TimelineAuditor:
    """Each snapshot is checked alone, and then against the one that is each of `distances` before it."""

    def __init__(self, spark, timeline, directory, distances):
        self.timeline = timeline
        self.shots = [shot for shot in timeline.shots if not shot.run.problem]
        self.manifests = [read_run_manifest(Store(str(directory)), shot.run) for shot in self.shots]
        self._spark, self._directory = spark, directory
        settings = build_lab_settings(directory)
        alone = self._run_audits(
            [
                Step(
                    shot.run,
                    build_audit_request(ClusterContext.build(settings, shot.run.cluster), shot.run),
                    None,
                )
                for shot in self.shots
            ]
        )
        self._alone = {step.run.id: step for step in alone}
        self._passes = [alone]
        for distance in distances:
            pairs = zip(alone, alone[distance:], strict=False)
            self._passes.append(self._run_audits([Step(b.run, b.audit, previous=a) for a, b in pairs]))

    def findings(self, shots, *, in_sequence=False):
        """Each shot with each of its findings: from every pass, or only against the shot before it."""
        shots_by_run_id = {shot.run.id: shot for shot in shots}
        passes = self._passes[1:2] if in_sequence else self._passes
        steps = [step for steps in passes for step in steps if step.run.id in shots_by_run_id]
        return [(shots_by_run_id[step.run.id], finding) for step in steps for finding in step.findings]

    def audit(self, shot, *, against=None, minutes_later=0):
        """One more audit of one snapshot, as if the tree had stayed that way for a while."""
        audit = self._alone[shot.run.id].audit
        audit = replace(audit, captured_at_ms=audit.captured_at_ms + minutes_later * 60_000)
        (step,) = self._run_audits([Step(shot.run, audit, against and self._alone[against.run.id])])
        return step.findings

    def summarize_transient_findings(self, shots):
        """For each check but the `info` ones, in how many of the shots it held, and its longest duration."""
        seen, longest, start_times = Counter(), Counter(), {}
        for shot in shots:
            step = self._alone[shot.run.id]
            now = step.audit.captured_at_ms / 1000
            for (check, *_), since in start_times.items():
                longest[check] = max(longest[check], now - since)
            active_keys = {
                (f.check, f.subject, *f.brokers) for f in step.findings if f.severity != Severity.INFO
            }
            start_times = {key: start_times.get(key, now) for key in active_keys}
            seen.update({check for check, *_ in active_keys})
        return [
            f"{check}: in {count} snapshots, for at most {longest[check]:.1f} s "
            f"(grace {CHECKS[check].grace.total_seconds():g} s)"
            for check, count in seen.most_common()
        ]

    def _run_audits(self, steps):
        for start in range(0, len(steps), AUDITS_PER_JOB):
            batch = Batch(self._directory)
            batch.steps = steps[start : start + AUDITS_PER_JOB]
            batch.run(self._spark)
        assert all(step.checked.receipt.tables for step in steps)
        return steps
