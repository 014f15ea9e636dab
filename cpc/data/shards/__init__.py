"""Files that hold many others: tar shards and Parquet. They are read in place."""
