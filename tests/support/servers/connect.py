"""A Spark Connect server as an operator starts it: by spark-submit, with stock settings."""

import os
import sys
from contextlib import contextmanager

from kafka_audit.runtime.child_process import start_child_process
from kafka_audit.runtime.java import find_spark_jars_directory
from tests.support.lab.ports import HOST, find_free_port, is_listening
from tests.support.lab.waiting import wait_until


@contextmanager
def run_default_connect_server(directory):
    """Yield the server's URL. Only its addresses are configured, to keep it on loopback."""
    port, home = find_free_port(), find_spark_jars_directory().parent
    command = [
        home / "bin" / "spark-submit",
        "--class",
        "org.apache.spark.sql.connect.service.SparkConnectServer",
    ]
    for key, value in {"address": HOST, "port": port}.items():
        command += ["--conf", f"spark.connect.grpc.binding.{key}={value}"]
    environment = {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": HOST, "PYSPARK_PYTHON": sys.executable}
    with start_child_process(command, cwd=directory, env=os.environ | environment) as server:
        wait_until(lambda: is_listening(port), "Spark Connect")
        yield f"sc://{HOST}:{port}"
        # A Spark that is killed leaves its temporary directories behind.
        server.terminate()
        server.wait()
