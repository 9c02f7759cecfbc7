"""The search and the sums on an NVIDIA card. Reach them through `dnm_spark.som.devices`."""
