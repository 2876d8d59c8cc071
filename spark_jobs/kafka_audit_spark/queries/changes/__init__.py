"""What changed between the audits of one cluster, worked out from their stored tables."""
