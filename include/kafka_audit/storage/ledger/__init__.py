"""What outlives a run: runs, acceptances, silences, incidents and the outbox, in SQL."""
