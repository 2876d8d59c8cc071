"""Every check, by id. Importing this does not load PySpark."""

from collections.abc import Collection
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from kafka_audit_spark import checks
from kafka_audit_spark.checks.declaration import Check
from kafka_audit_spark.contract.enums import Mode, Tag
from kafka_audit_spark.contract.snapshot import Capability
from kafka_audit_spark.contract.tables import Table

REGISTRY: dict[str, Check] = {
    declared.id: declared
    for module in iter_modules(checks.__path__)
    for declared in vars(import_module(f"{checks.__name__}.{module.name}")).values()
    if isinstance(declared, Check)
}
# The checks that an audit evaluates.
CHECKS = {check.id: check for check in REGISTRY.values() if Tag.MIGRATION_HAZARD not in check.tags}


@cache
def get_checks(mode: Mode) -> dict[str, Check]:
    """Return every check by id, with the remedy that is safe in `mode`."""
    return {name: check.adapt_to(mode) for name, check in CHECKS.items()}


def get_applicable_checks(capabilities: Collection[Capability]) -> set[str]:
    """Return the ids of the checks that require no more than `capabilities`."""
    return {check.id for check in CHECKS.values() if check.requires.issubset(capabilities)}


def get_checks_with_marks(table: Table) -> list[Check]:
    """Return the checks that store a mark in the rows of `table`. Without any, it has no column `marks`."""
    return [check for check in CHECKS.values() if check.table is table and check.remembers]


def get_tagged_checks(*tags: Tag) -> frozenset[str]:
    """Return the ids of the checks that have any of `tags` in every mode."""
    return frozenset(check.id for check in CHECKS.values() if check.tags.intersection(tags))
