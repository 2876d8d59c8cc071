"""Column expressions and planner hints that the decoders and the checks share."""
