"""The store, S3, the ledger and retention."""
