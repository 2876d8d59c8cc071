"""`kafka-audit explain`."""

import json
from typing import Annotated

import typer

from kafka_audit.cli.options import Format, FormatOption
from kafka_audit.cli.tables import create_console, create_plain_table
from kafka_audit.model.errors import AuditError, format_unknown_name
from kafka_audit.reports.check_catalogue import describe_check, format_grace, format_modes, get_modes
from kafka_audit_spark.checks.catalogue import CHECKS


def explain(
    check: Annotated[
        str | None, typer.Argument(metavar="[CHECK]", help="Without it, list all checks.")
    ] = None,
    output: FormatOption = Format.TEXT,
) -> None:
    if check is not None and check not in CHECKS:
        raise AuditError(format_unknown_name("check", check, CHECKS))
    selected_checks = [CHECKS[name] for name in ([check] if check else sorted(CHECKS))]
    if output is Format.JSON:
        entries = [
            {
                "id": declared.id,
                "kind": declared.kind,
                "severity": declared.severity,
                "summary": declared.summary,
                "harm": declared.harm,
                "look_alikes": declared.look_alikes,
                "remedy": declared.remedy,
                "remedies": {mode: declared.adapt_to(mode).remedy for mode in get_modes(declared)},
                "needs": declared.needs,
                "compares": declared.compares,
                "grace_seconds": declared.grace.total_seconds(),
                "applies_to": format_modes(declared),
            }
            for declared in selected_checks
        ]
        typer.echo(json.dumps({"checks": entries}))
        return
    if check:
        (selected_check,) = selected_checks
        table = create_plain_table(
            selected_check.id,
            f"{selected_check.kind}, {selected_check.severity}, grace: {format_grace(selected_check)}",
        )
        rows = [
            ("Applies to", format_modes(selected_check).replace("both", "KRaft and ZooKeeper")),
            *describe_check(selected_check).items(),
        ]
    else:
        table = create_plain_table("Check", "Severity and meaning")
        rows = [(declared.id, f"{declared.severity}: {declared.summary}") for declared in selected_checks]
    # A check id must stay on one line, but a remedy's heading can be long.
    table.columns[0].no_wrap = check is None
    for row in rows:
        table.add_row(*row)
    create_console().print(table)
