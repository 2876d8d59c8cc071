"""What each entry point imports, in a new interpreter."""

import subprocess
import sys

LIST_MODULES = "import sys\n{}\nprint(*sys.modules)"


def list_imported_modules(code):
    output = subprocess.check_output([sys.executable, "-c", LIST_MODULES.format(code)], text=True)
    return set(output.splitlines()[-1].split())


def test_top_level_help_imports_no_command():
    modules = list_imported_modules(
        "from kafka_audit.cli.main import run_cli; assert run_cli(['--help']) == 0"
    )
    assert not modules & {"kafka_audit.cli.check", "pydantic", "sqlalchemy", "pyarrow"}


def test_snapshot_command_imports_neither_ledger_nor_spark_server():
    modules = list_imported_modules("import kafka_audit.cli.snapshot, kafka_audit.pipeline.stages.snapshot")
    assert not modules & {"sqlalchemy", "kafka", "pyarrow.compute", "kafka_audit.runtime.spark_server"}


def test_no_command_imports_spark_or_great_expectations_before_it_runs():
    modules = list_imported_modules("from kafka_audit.cli.main import build_app; build_app()")
    assert "kafka_audit.cli.check" in modules
    assert not modules & {"pyspark", "great_expectations", "pandas"}
