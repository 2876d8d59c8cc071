"""Incidents, silences, messages and the outbox."""
