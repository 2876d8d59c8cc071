"""Sends messages to Slack."""
