"""A temporary Airflow on loopback, for trying the provider: `python -m kafka_audit_airflow.local`."""
