"""On-demand queries. Each takes one Spark action over the decoded tables."""
