"""Sessions, task planning and pandas UDFs: the only imports of pyspark."""
