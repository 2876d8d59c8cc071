"""Describes the checks from their declarations: for `explain`, and as the page docs/checks.md."""

import humanize

from kafka_audit_spark.checks.catalogue import CHECKS
from kafka_audit_spark.checks.declaration import Check
from kafka_audit_spark.contract.enums import Mode
from kafka_audit_spark.contract.snapshot import Capability

_INTRODUCTION = """\
# Checks

Look up a check that an alert or a report names:

```sh
kafka-audit explain under-min-isr
```

This page has the same text for every check. Follow the remedy for your cluster's mode; *during a migration*
means that a KRaft controller holds `/controller`. Alerts, reports and `kafka-audit check` select the mode
for you, and print the remedy's commands with your cluster's addresses.

To change a check's severity or [grace period](concepts.md#pending-and-grace-period), see
[Configuration](configuration.md). If a check lacks something listed under **Needs**, it is reported as
not checked. A check that does not apply to a cluster is left out of its results.

| Class | Meaning | Default |
|---|---|---|
| corruption | A state that Kafka never writes | Critical, with no grace period |
| stuck | Legal briefly, a fault if it lasts | A warning; critical if availability or data is at risk |
| health | Legal but risky | A warning; critical if clients are affected |
| hygiene | Harmless leftovers and events | Info, which never alerts |

- A [finding](concepts.md#finding) from a comparison with the [baseline](concepts.md#baseline) stays until
  the earlier value is restored or exceeded, or until you accept it with `kafka-audit accept`.
- A finding that another one explains is omitted. It appears if that other check is turned off, silenced,
  excluded for the topic, tolerated by a suite or lowered to `info`.
- A partition that goes from one unwritable state to another keeps its start time.
- Capture times vary by seconds, so a finding can fire up to a sixth of its grace period early, and at most
  30 seconds. Otherwise it would often wait for one more audit.

`make docs` generates this page from the checks' declarations.
"""
_REQUIREMENTS = {
    Capability.BROKER_REPLIES: "Applies only if bootstrap_server is set",
    Capability.QUORUM: "Applies only if bootstrap_server is set and a broker runs in KRaft mode",
}
_MODE_LABELS = {Mode.KRAFT: "on KRaft", Mode.MIGRATING: "during a migration", Mode.ZOOKEEPER: "on ZooKeeper"}


def format_grace(check: Check) -> str:
    return humanize.precisedelta(check.grace) if check.grace else "none"


def get_modes(check: Check) -> list[Mode]:
    """Return the modes in which the check can report, KRaft first."""
    if Capability.QUORUM in check.requires:
        return [Mode.KRAFT, Mode.MIGRATING]
    return [mode for mode in _MODE_LABELS if check.applies_to_kraft or mode is not Mode.KRAFT]


def _describe_remedies(check: Check) -> dict[str, str]:
    """Return one paragraph for each distinct remedy, headed by its modes unless all share it."""
    labels: dict[str, list[str]] = {}
    for mode in get_modes(check):
        labels.setdefault(check.adapt_to(mode).remedy, []).append(_MODE_LABELS[mode])
    if len(labels) == 1:
        return {"What to do": next(iter(labels))}
    return {f"What to do {' or '.join(modes)}": remedy for remedy, modes in labels.items()}


def _describe_needs(check: Check) -> str:
    kraft_needs = check.adapt_to(Mode.KRAFT).needs
    sentences = ["A baseline"] if check.compares else []
    if check.applies_to_kraft and kraft_needs != check.needs:
        sentences += [f"On KRaft: {kraft_needs}", f"On ZooKeeper: {check.needs}"]
    else:
        sentences.append(check.needs[0].upper() + check.needs[1:])
    sentences += [text for capability, text in _REQUIREMENTS.items() if capability in check.requires]
    return " ".join(f"{sentence}." for sentence in sentences)


def describe_check(check: Check) -> dict[str, str]:
    """Return the paragraphs that explain `check`, by heading."""
    return {
        "Meaning": check.summary,
        "Harm": check.harm,
        "Legal look-alikes": check.look_alikes,
        **_describe_remedies(check),
        "Needs": _describe_needs(check),
    }


def format_modes(check: Check) -> str:
    if Capability.QUORUM in check.requires:
        return "KRaft"
    return "both" if check.applies_to_kraft else "ZooKeeper"


def render_checks_page() -> str:
    checks = [CHECKS[name] for name in sorted(CHECKS)]
    lines = [
        _INTRODUCTION,
        "| Check | Class | Severity | Grace | One finding for each | Applies to |",
        "|---|---|---|---|---|---|",
    ]
    lines += [
        f"| [{c.id}](#{c.id}) | {c.kind} | {c.severity} | {format_grace(c)} "
        f"| {c.table.noun} | {format_modes(c)} |"
        for c in checks
    ]
    for check in checks:
        lines += ["", f"## {check.id}", ""]
        lines += [f"- **{heading}:** {text}" for heading, text in describe_check(check).items()]
    return "\n".join(lines)


if __name__ == "__main__":
    print(render_checks_page())
