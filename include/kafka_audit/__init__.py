"""Read-only audits of the invariants in a Kafka cluster's metadata."""
