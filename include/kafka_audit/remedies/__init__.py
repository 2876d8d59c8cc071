"""Remedies, with commands that run as printed."""
