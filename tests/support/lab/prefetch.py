"""Downloads the jars that the tests need. Run beside the first tests, it saves a few minutes."""

from kafka_audit.runtime.s3a import build_spark_options
from tests.support.lab.jars import fetch_release_jars
from tests.support.lab.kraft import KAFKA_4
from tests.support.lab.releases import KAFKA_1_1, KAFKA_2_8, KAFKA_3_9

if __name__ == "__main__":
    # In the order of their first use. A test waits for a download that is in progress.
    for release in (KAFKA_3_9, KAFKA_4, KAFKA_2_8, KAFKA_1_1):
        fetch_release_jars(release)
    build_spark_options("s3://bucket")
