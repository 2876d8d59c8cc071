"""The snapshot format, the job's request and the tables' columns. Imports no PySpark."""
