"""Selects and deletes expired runs."""
