"""Command lines for the findings on consumer groups and on transactions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kafka_audit.remedies.kafka_tools import KafkaTools, Tool
from kafka_audit.remedies.shell import comment_out, require_variable
from kafka_audit_spark.contract.enums import Action

if TYPE_CHECKING:
    from kafka_audit.remedies.builder import Target

_RESET_WARNING = "With the group stopped. SKIPS every record below the log's end; --to-offset skips fewer:"
_ABORT_WARNING = "LOSES DATA: the transaction's records. Take START_OFFSET from the output of find-hanging:"


def build_consumer_commands(tools: KafkaTools, action: Action, targets: Sequence[Target]) -> list[str]:
    """Return the shell lines of `action` for each of `targets`."""
    partitions = [(f"--topic={each.topic}", f"--partition={each.partition}") for each in targets]
    # Any client chooses its group's name, which can contain a terminal's control characters.
    commits = [
        (f"--group={each.group}", f"--topic={each.topic}:{each.partition}")
        for each in targets
        if each.group and each.group.isprintable()
    ]
    match action:
        case Action.DESCRIBE_GROUP:
            return [tools.build_command(Tool.CONSUMER_GROUPS, "--describe", group) for group in dict(commits)]
        case Action.RESET_GROUP_OFFSET if commits:
            reset = ("--reset-offsets", "--to-latest", "--execute")
            commands = [tools.build_command(Tool.CONSUMER_GROUPS, *reset, *scope) for scope in commits]
            return [*map(comment_out, [_RESET_WARNING, *commands])]
        case Action.FIND_HANGING_TRANSACTIONS:
            return [tools.build_command(Tool.TRANSACTIONS, "find-hanging", *scope) for scope in partitions]
        case Action.ABORT_TRANSACTION if partitions:
            start = require_variable("START_OFFSET", "the first offset of the hanging transaction")
            commands = [
                f"{tools.build_command(Tool.TRANSACTIONS, 'abort', *scope)} --start-offset {start}"
                for scope in partitions
            ]
            return [*map(comment_out, [_ABORT_WARNING, *commands])]
        case _:
            return []
