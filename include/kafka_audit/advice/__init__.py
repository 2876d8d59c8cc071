"""Assessments of planned changes to a cluster: restarts, the KRaft migration and repairs."""
