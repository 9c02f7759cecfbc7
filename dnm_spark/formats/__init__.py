"""Files as Arrow tables, each format through its field's library. Nothing here needs Spark."""
