"""The jars and the properties with which Spark reaches an S3 store."""

from collections.abc import Mapping

from kafka_audit.runtime.java import find_spark_jars_directory
from kafka_audit.runtime.maven import build_ivy_module, fetch_cached_jars
from kafka_audit.storage.s3 import get_endpoint, get_region, is_s3

HADOOP_VERSION = "3.5.0"
# This Hadoop was built against 2.35.4, for which the kms module is not published.
_SDK_VERSION = "2.35.5"
_SDK_MODULES = ("s3", "s3-transfer-manager", "apache-client", "netty-nio-client", "kms", "sts")
_JARS = (
    f"org.apache.hadoop:hadoop-aws:{HADOOP_VERSION}",
    *(f"software.amazon.awssdk:{module}:{_SDK_VERSION}" for module in _SDK_MODULES),
)
# The bundle is the SDK for every AWS service. Spark has the rest.
_EXCLUDED_JARS = (
    *("software.amazon.awssdk:bundle", "io.netty:*", "org.slf4j:*", "org.apache.httpcomponents:*"),
    *("commons-codec:*", "commons-logging:*"),
)
_S3A = {
    # The first two read what the driver copied. The last adds profiles and roles, as pyarrow has them.
    "aws.credentials.provider": "org.apache.hadoop.fs.s3a.TemporaryAWSCredentialsProvider,"
    "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider,"
    "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider",
    # S3A would otherwise buffer in a directory that all users of the machine share.
    "fast.upload.buffer": "array",
    # These multiply, and by default exceed the interval between audits.
    "attempts.maximum": "2",
    "retry.limit": "2",
}


def build_spark_options(location: str) -> dict[str, str]:
    """Return the startup options that Spark needs for the store at `location`. Downloads S3A once."""
    if not is_s3(location):
        return {}
    endpoint = get_endpoint()
    endpoint_options = {
        "endpoint": endpoint,
        "path.style.access": endpoint and "true",
        "endpoint.region": get_region(),
    }
    return _build_jar_options() | {
        f"spark.hadoop.fs.s3a.{key}": value for key, value in (_S3A | endpoint_options).items() if value
    }


def format_properties(options: Mapping[str, str]) -> str:
    """Return `options` in the format of spark-defaults.conf."""
    return "".join(f"{key} {value}\n".replace("\\", "\\\\") for key, value in options.items())


def _build_jar_options() -> dict[str, str]:
    if any(find_spark_jars_directory().glob("hadoop-aws-*.jar")):
        return {}
    return {
        "spark.jars": f"{fetch_cached_jars('s3a', build_ivy_module(_JARS, _EXCLUDED_JARS)).as_uri()}/*.jar"
    }
