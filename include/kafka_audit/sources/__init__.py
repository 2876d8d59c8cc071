"""Reads a live cluster, or a copy of its files, into a snapshot."""
