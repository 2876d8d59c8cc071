"""The Spark job that decodes snapshots and checks their invariants."""

import warnings

# Importing Spark Connect, which Great Expectations also does, warns. No pandas frame ever reaches Spark here.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
