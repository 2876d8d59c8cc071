"""Evaluates the checks against history and grace periods, and runs the job."""
