"""`pyspark.sql.functions` and `Column`, imported on first call.

Checks build their expressions through this module, so reading their declarations does not load PySpark.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyspark.sql import Column as Column
    from pyspark.sql.functions import *  # noqa: F403
else:
    # PySpark evaluates the annotations of a function that is passed to `transform` or `filter`.
    type Column = import_module("pyspark.sql").Column

    def __getattr__(name):
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: getattr(import_module("pyspark.sql.functions"), name)(*args, **kwargs)
