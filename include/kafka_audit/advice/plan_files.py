"""Stores the plans of `fixes`, and builds the commands that read them.

Kafka's --verify and --cancel need a move's file until the move ends. So each run writes to a directory of
its own, `plans/RUN_ID`, which no later run touches, and the output directory links to the current files.
"""

import json
import shlex
from collections.abc import Iterable
from pathlib import Path
from tempfile import mkdtemp

from pydantic import BaseModel

from kafka_audit.advice.fixes import CANCEL, FIXES, Fix, Plan
from kafka_audit.remedies.kafka_tools import KafkaTools, Tool
from kafka_audit.remedies.shell import require_variable

PLANS_DIRECTORY = "plans"
REPAIR_VARIABLE = "KAFKA_ZNODES_REPAIRED"
_SIDES = ("leader", "follower")


class WrittenFix(BaseModel):
    """One entry of `fixes` in the JSON output. A copy of a cluster gets no commands."""

    file: str
    purpose: str
    loses_data: bool
    moves_data: bool
    partitions: int
    # The bytes that it copies, if the brokers reported the sizes.
    copy_bytes: int | None = None
    # To run before `command`, where that cannot set the throttle itself.
    throttle_commands: list[str] = []
    command: str | None = None
    # Shows the progress, and removes the throttle once no move is open.
    verify_command: str | None = None
    cancel_command: str | None = None


def retire_current_plans(output_directory: Path) -> list[str]:
    """Unlink the last run's plans, so that none passes for current. Return a note for each moved file."""
    output_directory.mkdir(parents=True, exist_ok=True)
    notes = []
    for path in (output_directory / fix.file for fix in FIXES):
        if path.is_symlink():
            path.unlink()
        elif path.exists():
            (plans := output_directory / PLANS_DIRECTORY).mkdir(exist_ok=True)
            moved = path.rename(Path(mkdtemp(prefix="earlier-", dir=plans), path.name))
            notes.append(f"The earlier {path.name} is now {moved}.")
    return notes


def write_plans(output_directory: Path, run_id: str, plan: Plan, throttle_rate: int) -> list[WrittenFix]:
    """`throttle_rate` is in bytes per second, for each broker."""
    written = []
    for fix, entries in plan.entries.items():
        relative_path = Path(PLANS_DIRECTORY, run_id, fix.file)
        path = output_directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"version": 1, "partitions": entries}, indent=1) + "\n")
        (output_directory / fix.file).symlink_to(relative_path)
        entry = WrittenFix(
            file=str(path),
            purpose=fix.purpose,
            loses_data=fix.loses_data,
            moves_data=fix.moves_data,
            partitions=len(entries),
            copy_bytes=plan.copy_bytes.get(fix),
        )
        if plan.tools:
            _add_commands(entry, fix, plan, plan.tools, throttle_rate)
        written.append(entry)
    return written


def _add_commands(entry: WrittenFix, fix: Fix, plan: Plan, tools: KafkaTools, throttle_rate: int) -> None:
    def build_reassign_command(*arguments: str) -> str:
        return tools.build_command(
            Tool.REASSIGN_PARTITIONS, *arguments, "--reassignment-json-file", entry.file
        )

    if fix.election_type:
        arguments = ("--election-type", fix.election_type, "--path-to-json-file", entry.file)
        entry.command = tools.build_command(Tool.LEADER_ELECTION, *arguments)
        return
    entry.verify_command = build_reassign_command("--verify")
    # Without --preserve-throttles, a cancellation also unthrottles every other open move.
    cancel_command = build_reassign_command("--cancel", "--preserve-throttles")
    if fix is CANCEL:
        entry.command = cancel_command
        return
    entry.cancel_command = cancel_command
    # Without --additional, the tool refuses while any other partition is being moved.
    execute = ("--execute", "--additional")
    throttle = ("--throttle", str(throttle_rate)) if plan.can_throttle(fix) else ()
    entry.command = build_reassign_command(*execute, *throttle)
    if fix.needs_znode_repair:
        guard = require_variable(REPAIR_VARIABLE, "yes after the znode repair and the controller election")
        entry.command = f"{REPAIR_VARIABLE}={guard} {entry.command}"
    if throttle:
        return
    path = Path(entry.file)
    rates = ",".join(f"{side}.replication.throttled.rate={throttle_rate}" for side in _SIDES)
    replicas = ",".join(f"{side}.replication.throttled.replicas=*" for side in _SIDES)
    entry.throttle_commands = [
        _build_config_loop(tools, path, "brokers", map(str, plan.live_brokers), rates),
        _build_config_loop(tools, path, "topics", (row["topic"] for row in plan.entries[fix]), replicas),
    ]


def _build_config_loop(
    tools: KafkaTools, plan_path: Path, entity_type: str, names: Iterable[str], configs: str
) -> str:
    """Write `names` beside the plan, and return a line that sets `configs` on each of them."""
    names_path = plan_path.with_suffix(f".{entity_type}")
    names_path.write_text("".join(f"{name}\n" for name in dict.fromkeys(names)))
    entity = ("--entity-type", entity_type, "--entity-name={}")
    alter = tools.build_command(Tool.CONFIGS, "--alter", *entity, "--add-config", configs)
    return f"xargs -I '{{}}' {alter} < {shlex.quote(str(names_path))}"
