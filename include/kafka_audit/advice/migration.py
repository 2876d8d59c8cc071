"""Assesses whether a cluster can migrate to KRaft, and whether it can still roll back."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import partial

from pydantic import BaseModel

from kafka_audit.advice import obstacles
from kafka_audit.advice.migration_steps import describe_rollback
from kafka_audit.advice.obstacles import Weight
from kafka_audit.advice.post_migration_diff import NOT_COMPARED, Comparison, compare_with_zookeeper
from kafka_audit.advice.query_runner import list_run_notes, run_query
from kafka_audit.model.errors import AuditError
from kafka_audit.model.formatting import format_brokers
from kafka_audit.model.result import EXAMPLES_PER_CHECK, Verdict
from kafka_audit.model.run import RunRef
from kafka_audit.pipeline.pipeline import Pipeline
from kafka_audit.remedies.audit_commands import build_audit_command
from kafka_audit.storage.baseline import BaselineSelection, select_baseline
from kafka_audit.storage.context import ClusterContext
from kafka_audit.storage.manifest import read_run_manifest
from kafka_audit_spark.contract.enums import Mode
from kafka_audit_spark.contract.request import Audit
from kafka_audit_spark.queries.answers import Answer
from kafka_audit_spark.queries.migration import query_migration_findings


class Phase(StrEnum):
    ZOOKEEPER = "zookeeper"
    PREPARING = "preparing"
    COPYING = "copying"
    HYBRID = "hybrid"
    DUAL_WRITE = "dual-write"
    ROLLED_BACK = "rolled-back"
    KRAFT = "kraft"


class Decision(StrEnum):
    GO = "go"
    NO_GO = "no-go"
    UNKNOWN = "unknown"


class Znode(BaseModel):
    path: str | None
    message: str | None


class Obstacle(BaseModel):
    """The findings of one check."""

    check: str
    weight: Weight
    count: int
    brokers: list[int]
    harm: str
    fix: str
    znodes: list[Znode]


class Assessment(BaseModel):
    verdict: Decision = Decision.UNKNOWN
    next_step: str | None = None
    # The shell line for `next_step`, if it has one.
    next_command: str | None = None
    obstacles: list[Obstacle] = []

    @property
    def outcome(self) -> Verdict:
        go = Verdict.WARN if self.obstacles else Verdict.PASS
        return {Decision.GO: go, Decision.NO_GO: Verdict.FAIL}.get(self.verdict, Verdict.UNKNOWN)


class MigrationAnswer(BaseModel):
    name: str
    # Why the cluster could not be assessed.
    problem: str | None = None
    phase: Phase | None = None
    migration: Assessment = Assessment()
    rollback: Assessment = Assessment()
    # Only in the phase `kraft`, where it replaces `migration`.
    comparison: Comparison | None = None
    cannot_see: list[str] = []
    notes: list[str] = []


PHASE_DESCRIPTIONS = {
    Phase.ZOOKEEPER: "no KRaft controller has connected",
    Phase.PREPARING: "a KRaft controller has connected, and waits for the brokers",
    Phase.COPYING: "a KRaft controller has taken over, but has not finished the copy",
    Phase.HYBRID: "a KRaft controller is in charge, and some brokers are still in ZooKeeper mode",
    Phase.DUAL_WRITE: "no broker is in ZooKeeper mode, and ZooKeeper is a mirror",
    Phase.ROLLED_BACK: "a broker is the controller again, after an earlier migration",
    Phase.KRAFT: "the brokers run on KRaft, and are compared with the last snapshot of ZooKeeper",
}
_COPIED_PHASES = (Phase.HYBRID, Phase.DUAL_WRITE)
_NO_HISTORY = "Whether a topic's id has been replaced, which only an earlier `kafka-audit check` can show."
_BEFORE_HISTORY = (
    "A topic id that was replaced before the first audit: compare the ids with the replicas' "
    "partition.metadata files if a tool older than Kafka 2.8 has ever changed a topic."
)


def assess_migration(
    pipeline: Pipeline, runs: Sequence[RunRef], examples: int | None = EXAMPLES_PER_CHECK
) -> list[MigrationAnswer]:
    store = pipeline.storage.store
    kraft_runs = [run for run in runs if not run.problem and read_run_manifest(store, run).brokers.is_kraft]
    zookeeper_runs = [run for run in runs if run not in kraft_runs]
    answers = dict(
        zip(zookeeper_runs, _assess_zookeeper_clusters(pipeline, zookeeper_runs, examples), strict=True)
    )
    answers |= {run: _assess_kraft_cluster(pipeline, run, examples) for run in kraft_runs}
    return [answers[run] for run in runs]


def _assess_kraft_cluster(pipeline: Pipeline, run: RunRef, examples: int | None) -> MigrationAnswer:
    answer = MigrationAnswer(name=run.cluster, phase=Phase.KRAFT)
    if read_run_manifest(pipeline.storage.store, run).brokers.is_finalised:
        answer.rollback.verdict = Decision.NO_GO
    else:
        answer.rollback.next_step = (
            "A finalised migration has no rollback. Before that, ask with --zookeeper."
        )
    try:
        answer.comparison, answer.cannot_see = compare_with_zookeeper(pipeline, run, examples), [NOT_COMPARED]
    except AuditError as error:
        answer.problem = str(error)
    answer.notes = list_run_notes(pipeline.storage.store, run)
    return answer


def _assess_zookeeper_clusters(
    pipeline: Pipeline, runs: Sequence[RunRef], examples: int | None
) -> list[MigrationAnswer]:
    selections = dict.fromkeys(runs, BaselineSelection())

    def adjust_audit(run: RunRef, audit: Audit) -> Audit:
        selections[run] = _select_history(pipeline.get_context(run.cluster), run)
        audit = selections[run].apply_to(audit, pipeline.storage.store)
        # Excluded topics and disabled checks affect the migration too.
        return replace(audit, allow_migration=True, exclude_topics=[], overrides=[])

    answers = run_query(pipeline, runs, adjust_audit, partial(query_migration_findings, examples=examples))
    pairs = zip(runs, answers, strict=True)
    return [
        _build_migration_answer(pipeline.get_context(run.cluster), query_result, selections[run])
        for run, query_result in pairs
    ]


def _select_history(context: ClusterContext, run: RunRef) -> BaselineSelection:
    """Return the baseline that a `check` would use. The run is not recorded in the ledger."""
    if context.is_copy:
        return BaselineSelection()
    selection = select_baseline(context, run)
    if selection.problem:
        raise AuditError(selection.problem)
    # The baseline has then recorded the damaged values as good ones.
    if selection.lost_checks:
        raise AuditError(
            f"The history that proved {', '.join(sorted(selection.lost_checks))} was lost, so it may still "
            "be open. Run `kafka-audit check` for the next step."
        )
    return selection


def _build_migration_answer(
    context: ClusterContext, query_result: Answer, history: BaselineSelection
) -> MigrationAnswer:
    if "problem" in query_result:
        return MigrationAnswer(name=context.name, problem=query_result["problem"])
    phase = _detect_phase(query_result)
    migration = _assess_obstacles(
        query_result, partial(obstacles.get_migration_weight, is_copied=phase in _COPIED_PHASES)
    )
    if phase is Phase.COPYING and migration.verdict is Decision.GO:
        migration.verdict = Decision.UNKNOWN
    lacks_history = history.checked is None or query_result["replaced"]
    # A replaced topic id empties the topic during the copy, and only history shows one.
    needs_history = not query_result["migrating"] and query_result["topic_count"] > 0
    if migration.verdict is Decision.GO and needs_history and lacks_history:
        migration.verdict, migration.next_step = Decision.UNKNOWN, _describe_missing_history(context)
        if not context.is_copy:
            migration.next_command = build_audit_command(context, "check")
    elif migration.verdict is Decision.GO or phase is Phase.COPYING:
        migration.next_step = _describe_next_step(phase, query_result)
    rollback = _assess_obstacles(query_result, obstacles.get_rollback_weight)
    if (
        query_result["migrating"]
        and query_result["migration_exists"] is None
        and rollback.verdict is Decision.GO
    ):
        rollback.verdict = Decision.UNKNOWN
    if rollback.verdict is Decision.GO:
        rollback.next_step = _describe_rollback_step(phase, query_result)
    return MigrationAnswer(
        name=context.name,
        phase=phase,
        migration=migration,
        rollback=rollback,
        cannot_see=[
            _NO_HISTORY if lacks_history else _BEFORE_HISTORY,
            *_list_unobservable_conditions(phase, query_result),
        ],
        notes=[*query_result["notes"], *history.notes],
    )


def _describe_missing_history(context: ClusterContext) -> str:
    cause = "No blocker was found, but topic-id-changed needs an earlier audit of this cluster."
    if context.is_copy:
        return f"{cause} A copy has none: ask about the live cluster."
    return f"{cause} Give the --store or --config that holds its audits, or start auditing it."


def _detect_phase(query_result: Answer) -> Phase:
    offset = query_result["migration_offset"]
    if not query_result["migrating"]:
        return Phase.ZOOKEEPER if offset is None else Phase.ROLLED_BACK if offset > 0 else Phase.PREPARING
    if offset is None or offset <= 0:
        return Phase.COPYING
    return Phase.HYBRID if query_result["registered"] else Phase.DUAL_WRITE


def _assess_obstacles(query_result: Answer, get_weight: Callable[[str], Weight | None]) -> Assessment:
    mode = Mode.MIGRATING if query_result["migrating"] else Mode.ZOOKEEPER
    weighted = [
        Obstacle(
            **group,
            weight=weight,
            harm=obstacles.get_harm(group["check"]),
            fix=obstacles.get_fix(group["check"], mode),
        )
        for group in query_result["groups"]
        if (weight := get_weight(group["check"]))
    ]
    weighted.sort(key=lambda obstacle: (list(Weight).index(obstacle.weight), obstacle.check))
    decisions = {Weight.BLOCKER: Decision.NO_GO, Weight.BLIND_SPOT: Decision.UNKNOWN}
    verdict = decisions.get(weighted[0].weight, Decision.GO) if weighted else Decision.GO
    return Assessment(verdict=verdict, obstacles=weighted)


def _describe_next_step(phase: Phase, query_result: Answer) -> str:
    match phase:
        case Phase.PREPARING:
            return "Restart each broker with migration enabled. The copy starts when the last one is back."
        case Phase.COPYING:
            return (
                "If the controller's log says that the copy was aborted, the cluster has no controller: "
                "repair the cause and restart it, or roll back. Otherwise ask again shortly."
            )
        case Phase.HYBRID:
            return (
                f"Restart {format_brokers(query_result['registered'])} in KRaft mode. "
                "Do not finalise before that."
            )
        case Phase.DUAL_WRITE:
            return "Finalise once every broker is up in KRaft mode. After that there is no rollback."
        case _:
            return "Start the KRaft controllers with migration enabled."


def _describe_rollback_step(phase: Phase, query_result: Answer) -> str:
    if phase is Phase.ZOOKEEPER:
        return "There is nothing to roll back."
    on_kraft = (
        set(query_result["brokers"] or []) - set(query_result["registered"])
        if query_result["migrating"]
        else set()
    )
    return describe_rollback(on_kraft, kraft_holds_controller=query_result["migrating"])


def _list_unobservable_conditions(phase: Phase, query_result: Answer) -> list[str]:
    if phase in _COPIED_PHASES:
        return [
            "Whether the brokers that have left ZooKeeper are up, and registered with KRaft.",
            "A mirror that stalled, or a migration that was finalised, less than a minute ago.",
        ]
    return [
        "The brokers' release and server.properties: they need 3.9, with inter.broker.protocol.version=3.9.",
        "Failed log directories, which keep a broker from migrating: see kafka-log-dirs.sh.",
        f"The KRaft controllers' settings: format them with cluster id {query_result['cluster_id']}, "
        f"and give none the id of {format_brokers(query_result['brokers'] or [])}.",
        "Whether the controllers' ZooKeeper identity may read and write every znode.",
        "Delegation tokens and their ACLs, which are never read.",
    ]
