"""Runs, results, errors and text formatting, which every other layer uses."""
