"""The stages of an audit, and running them for a fleet."""
