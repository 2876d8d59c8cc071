"""Prints the answers of `restart-check` and `migration-check` for a terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from kafka_audit.advice.migration import PHASE_DESCRIPTIONS, Assessment, MigrationAnswer, Phase
from kafka_audit.advice.post_migration_diff import Comparison
from kafka_audit.advice.recovery import RecoveryAnswer
from kafka_audit.advice.restart import Partition, RestartAnswer
from kafka_audit.cli.tables import COLOURS, create_console
from kafka_audit.model.formatting import format_brokers, format_count, sanitize_text
from kafka_audit.model.result import Verdict

MAX_EXAMPLES = 10


def print_restart(answer: RestartAnswer | RecoveryAnswer, show_all: bool) -> None:
    console = create_console()
    if isinstance(answer, RecoveryAnswer):
        subject = f"{answer.name}, restart of {format_brokers(answer.brokers)}"
        _print_heading(console, subject, answer.verdict, answer.verdict.verdict)
        _print_lines(console, [answer.problem, *answer.waiting_for, *answer.notes])
        return
    targets = [f"rack {answer.rack}"] * (answer.rack is not None) + [format_brokers(answer.brokers)] * bool(
        answer.brokers
    )
    _print_heading(
        console, f"{answer.name}, stopping {', '.join(targets)}", answer.verdict, answer.verdict.verdict
    )
    _print_lines(console, [answer.problem, *answer.notes])
    for risk in answer.risks:
        console.print()
        _print_lines(console, [risk.message], style="bold" if risk.counts else "")
        # With min ISR unknown, the examples would be every partition on the brokers.
        if show_all or risk.impact != "min-isr-unknown":
            _print_examples(console, [*map(_describe_partition, risk.partitions)], risk.count, show_all)
        _print_lines(console, [risk.advice], indent=2, style="cyan")


def _describe_partition(partition: Partition) -> str:
    facts = {"replicas": partition.replicas, "ISR": partition.isr, "left": partition.left}
    known = [
        f"{name} {value}"
        for name, value in (facts | {"min ISR": partition.min_isr}).items()
        if value is not None
    ]
    return f"{partition.topic}-{partition.partition}: {', '.join(known)}"


def print_migration(answer: MigrationAnswer, rollback: bool, show_all: bool) -> None:
    console = create_console()
    if answer.comparison and not rollback:
        _print_comparison(console, answer, answer.comparison, show_all)
        return
    parts = {"migration": answer.migration, "rollback": answer.rollback}
    if rollback or answer.phase in (None, Phase.ZOOKEEPER, Phase.KRAFT):
        del parts["migration" if rollback else "rollback"]
    phase = answer.phase and f"Phase: {answer.phase} ({PHASE_DESCRIPTIONS[answer.phase]})."
    context = [answer.problem, phase, *answer.notes]
    for title, assessment in parts.items():
        _print_heading(console, f"{answer.name}, {title}", assessment.verdict, assessment.outcome)
        _print_lines(console, [*context, assessment.next_step and f"Next: {assessment.next_step}"])
        if assessment.next_command:
            # Unlike `print`, `out` does not wrap, so the line can be pasted.
            console.out(sanitize_text(assessment.next_command, 10_000), highlight=False)
        _print_obstacles(console, assessment, show_all)
        console.print()
        context = []
    if answer.cannot_see and not answer.comparison:
        _print_lines(console, ["What ZooKeeper cannot show:"], style="bold")
        _print_lines(console, [f"- {line}" for line in answer.cannot_see], indent=2)
        console.print()


def _print_comparison(
    console: Console, answer: MigrationAnswer, comparison: Comparison, show_all: bool
) -> None:
    _print_heading(console, f"{answer.name}, KRaft against ZooKeeper", comparison.verdict, comparison.outcome)
    size = (
        f"{format_count(comparison.topics, 'topic')} and {format_count(comparison.partitions, 'partition')}"
    )
    compared = f"Compared {size} with ZooKeeper as it was at {comparison.compared_with:%Y-%m-%d %H:%M %Z}."
    _print_lines(console, [compared, *answer.notes])
    for group in comparison.differences:
        console.print()
        _print_lines(console, [f"{group.kind} ({group.count:,})"], style="bold")
        lines = [
            f"{e.topic}{'' if e.partition is None else f'-{e.partition}'}: {e.message}"
            for e in group.examples
        ]
        _print_examples(console, lines, group.count, show_all)
    console.print()
    _print_lines(console, [f"Not compared: {line}" for line in answer.cannot_see], style="dim")


def _print_obstacles(console: Console, assessment: Assessment, show_all: bool) -> None:
    for obstacle in assessment.obstacles:
        colour = {"blocker": Verdict.FAIL, "warning": Verdict.WARN}.get(obstacle.weight, Verdict.UNKNOWN)
        console.print()
        console.print(Text.assemble((obstacle.weight, COLOURS[colour]), " ", (obstacle.check, "bold")))
        _print_lines(console, [obstacle.harm], indent=2)
        _print_examples(
            console, [f"{z.path}: {z.message}" for z in obstacle.znodes], obstacle.count, show_all
        )
        _print_lines(console, [f"Fix: {obstacle.fix}"], indent=2, style="cyan")


def _print_heading(console: Console, subject: str, label: str, verdict: Verdict) -> None:
    console.print(
        Text.assemble(
            (sanitize_text(subject, 1000), "bold"), ": ", (label.upper(), f"bold {COLOURS[verdict]}")
        )
    )


def _print_examples(console: Console, lines: list[str], count: int, show_all: bool) -> None:
    shown = lines if show_all else lines[:MAX_EXAMPLES]
    # One call, and no wrapping: a list can have 200,000 lines.
    console.out("\n".join(f"    {sanitize_text(line, 1000)}" for line in shown), highlight=False)
    if omitted_count := count - len(shown):
        _print_lines(console, [f"and {omitted_count:,} more; --all lists them"], indent=4, style="dim")


def _print_lines(console: Console, lines: Sequence[str | None], indent: int = 0, style: str = "") -> None:
    for line in filter(None, lines):
        console.print(Padding(Text(sanitize_text(line, 1000), style), (0, 0, 0, indent), expand=False))
