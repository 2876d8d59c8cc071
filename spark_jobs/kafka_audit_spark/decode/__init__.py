"""Turns a snapshot's rows into the tables that checks read."""
