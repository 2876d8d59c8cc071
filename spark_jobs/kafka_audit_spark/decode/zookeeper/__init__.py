"""Turns znodes into the tables that checks read."""
