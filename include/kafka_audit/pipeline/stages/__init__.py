"""The stages of an audit, in order: snapshot, check, gate, alert, report.

Each goes from stored input to stored output and is safe to run twice. The command line and the
Airflow tasks call the same functions.
"""
