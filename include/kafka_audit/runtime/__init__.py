"""Java, Spark servers and child processes."""
