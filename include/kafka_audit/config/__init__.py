"""Settings and logins."""
