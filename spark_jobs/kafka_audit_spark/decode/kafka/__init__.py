"""Decodes the brokers' responses."""
