"""Reads a cluster through Kafka's own protocol."""
