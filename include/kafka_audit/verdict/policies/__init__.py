"""A site's policy suites: the tables that they see, and their results."""
