"""Every name in releases/*.json still exists. Additions pass; removals and renames fail.

Each file was recorded from its release by record.py. Edit one only for a break that CHANGELOG.md announces.
"""

import json
import os
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.integration.contracts.record import REQUIRED_PARAMETERS, record_interface

RELEASES = {
    path.stem: json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("releases/*.json"))
}
SECTIONS = [
    (release, section)
    for release in RELEASES
    for section in RELEASES[release]
    if section != REQUIRED_PARAMETERS
]


@pytest.fixture(scope="module")
def interface(tmp_path_factory, spark_url):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KAFKA_AUDIT_")}
    with patch.dict(os.environ, environment, clear=True):
        return record_interface(tmp_path_factory.mktemp("contracts"), spark_url=spark_url)


@pytest.mark.parametrize(("release", "section"), SECTIONS)
def test_released_names_still_exist(interface, release, section):
    missing = sorted(set(RELEASES[release][section]) - set(interface[section]))
    assert not missing, f"{section}: missing {missing}"


@pytest.mark.parametrize("release", RELEASES)
def test_released_commands_have_no_new_required_parameter(interface, release):
    released = RELEASES[release]
    added = set(interface[REQUIRED_PARAMETERS]) - set(released[REQUIRED_PARAMETERS])
    assert [name for name in added if name.rpartition(" ")[0] in released["command line"]] == []
