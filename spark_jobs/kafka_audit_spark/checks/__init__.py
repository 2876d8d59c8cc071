"""The checks, by the table that they read. `kafka_audit_spark.checks.catalogue` gathers them."""
