"""The consumer groups of the run report, from the brokers and from ZooKeeper."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from kafka_audit.storage.check_output import CheckOutputReader
from kafka_audit_spark.contract.tables import COMMITS, GROUPS


def list_groups(check_output: CheckOutputReader, findings: pa.Table) -> list[dict[str, Any]]:
    """Return every group, those with the most findings first."""
    groups = [
        row | {"type": "ZooKeeper", "member_count": None if row["members"] is None else len(row["members"])}
        for row in check_output.read_table(GROUPS).to_pylist()
    ]
    groups += _summarise_commits(check_output.read_table(COMMITS))
    counts = pc.value_counts(findings["group"]).to_pylist() if findings.num_rows else []
    finding_counts = {entry["values"]: entry["counts"] for entry in counts}
    blank = dict.fromkeys(("state", "lag", "problem"))
    rows = (blank | group | {"findings": finding_counts.get(group["group"], 0)} for group in groups)
    return sorted(rows, key=lambda row: (-row["findings"], row["group"]))


def _summarise_commits(commits: pa.Table) -> list[dict[str, Any]]:
    """Return one row for each group. Its lag is None if a partition's end is unknown."""
    if not commits.num_rows:
        return []
    first_unread = pc.max_element_wise(commits["offset"], commits["start_offset"])
    lag = pc.max_element_wise(pc.subtract(commits["log_end_offset"], first_unread), 0, skip_nulls=False)
    groups = commits.append_column("lag", lag).filter(pc.is_valid(commits["group"]))
    aggregations = [("lag", "sum", pc.ScalarAggregateOptions(skip_nulls=False)), ("topic", "distinct")]
    summary = groups.group_by(["group", "type", "state", "member_count", "problem"]).aggregate(aggregations)
    rows: list[dict[str, Any]] = summary.rename_columns(
        {"lag_sum": "lag", "topic_distinct": "topics"}
    ).to_pylist()
    return rows
