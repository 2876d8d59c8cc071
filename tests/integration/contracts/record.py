"""Records a release's public interface. Run it with that release installed:

python -m tests.integration.contracts.record tests/integration/contracts/releases/COMMIT.json
"""

import json
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from kafka_audit.advice.migration import MigrationAnswer
from kafka_audit.config.settings import Settings
from tests.fixtures.stores.restore import STORES_DIRECTORY, restore_release
from tests.integration.contracts import declared
from tests.integration.contracts.outputs import record_outputs

REQUIRED_PARAMETERS = "required parameters"


def record_interface(work_directory, **settings):
    """Return the sorted names of each section. `settings` are config keys for the commands."""
    # Importing Airflow writes into its home directory, which that conftest makes a temporary one.
    import_module("tests.e2e.airflow.conftest")
    # With the gates imported here, `check` starts no worker process.
    import_module("kafka_audit.pipeline.stages.gate")
    sections = {
        "command line": declared.list_command_line(),
        REQUIRED_PARAMETERS: declared.list_required_parameters(),
        "config keys": declared.list_schema_paths(Settings),
        "environment variables": declared.list_environment_variables(),
        "Airflow": declared.list_airflow_names(work_directory),
        # Its `comparison` is printed only after a real migration.
        "JSON schema of a migration-check entry": declared.list_schema_paths(MigrationAnswer),
    }
    with restore_release(STORES_DIRECTORY / "release-f0a5f3e", work_directory, **settings) as release:
        sections |= record_outputs(release, work_directory)
    return {section: sorted(set(names)) for section, names in sections.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        Path(sys.argv[1]).write_text(json.dumps(record_interface(Path(directory)), indent=1) + "\n")
