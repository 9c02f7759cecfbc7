"""Reading any input as a table, and writing folders of Parquet."""
