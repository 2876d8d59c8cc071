"""`kafka-audit demo`."""

import shlex
import sys
from contextlib import ExitStack
from pathlib import Path
from shutil import which

from rich.console import Console
from rich.text import Text

from kafka_audit.cli.check import run_audits
from kafka_audit.cli.source import Source, show_progress
from kafka_audit.cli.tables import create_console, print_result
from kafka_audit.config.settings import Settings
from kafka_audit.demo.cluster import start_demo_cluster
from kafka_audit.demo.damage import EDITS
from kafka_audit.demo.settings import create_demo_settings
from kafka_audit.model.errors import AuditError
from kafka_audit.model.run import CompletedAudit
from kafka_audit.pipeline.pipeline import Pipeline

_COMMAND = "kafka-audit"


def demo() -> None:
    console = create_console()
    with ExitStack() as stack:
        with show_progress() as status:
            status("Starting ZooKeeper")
            cluster = stack.enter_context(start_demo_cluster())
        settings = stack.enter_context(create_demo_settings(cluster.zookeeper))

        _print_heading(console, "1. Audit a healthy cluster")
        console.print(f"A private ZooKeeper on {cluster.zookeeper} holds a tree recorded from Kafka 3.9.\n")
        _print_verdict(console, _run_demo_audit(settings))

        _print_heading(console, "2. Break its five core invariants, by editing znodes")
        for description, _ in EDITS.values():
            console.print(f"  - {description}")
        cluster.break_invariants()
        console.print()

        _print_heading(console, "3. Audit it again")
        broken = _run_demo_audit(settings)
    _print_verdict(console, broken)
    _print_heading(console, "4. Read the Slack message (the demo posts nothing)")
    _print_messages(console, broken.messages)
    _print_heading(console, "5. Open the report")
    console.print(f"{broken.result.report}\n", soft_wrap=True)
    _print_next_steps(console)


def _run_demo_audit(settings: Settings) -> CompletedAudit:
    (audited,) = run_audits(Source(Pipeline(settings), list(settings.clusters)))
    if problem := next(filter(None, [audited.result.problem, *audited.errors]), None):
        raise AuditError(problem)
    return audited


def _print_heading(console: Console, text: str) -> None:
    console.print(f"{text}\n", style="bold")


def _print_verdict(console: Console, audited: CompletedAudit) -> None:
    # The report has a step of its own.
    print_result(console, audited.result.model_copy(update={"report": None}))


def _print_messages(console: Console, messages: list[str]) -> None:
    for message in messages:
        headline, _, body = message.partition("\n")
        quoted = Text.assemble((headline, "bold"), "\n\n", body)
        for line in quoted.wrap(console, console.width - 2):
            line.rstrip()
            console.print(Text.assemble(("| ", "red"), line))
        console.print()


def _print_next_steps(console: Console) -> None:
    # After `make demo` the command is in a virtual environment that is not on the PATH.
    venv_command = Path(sys.executable).with_name(_COMMAND)
    command = _COMMAND if which(_COMMAND) or not venv_command.exists() else shlex.quote(str(venv_command))
    _print_heading(console, "Audit your own cluster")
    console.print("Give it the brokers of a KRaft cluster, or ZooKeeper's address. It only ever reads.\n")
    console.print(f"  {command} check --bootstrap-server kafka1:9092", style="cyan", soft_wrap=True)
    console.print(f"  {command} check --zookeeper zk1:2181,zk2:2181/kafka\n", style="cyan", soft_wrap=True)
    console.print("To get alerts, set KAFKA_AUDIT_SLACK_WEBHOOK_URL. To list the checks:\n")
    console.print(f"  {command} explain", style="cyan", soft_wrap=True)
