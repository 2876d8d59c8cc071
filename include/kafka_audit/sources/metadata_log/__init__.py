"""Reads a copy of a KRaft metadata log."""
