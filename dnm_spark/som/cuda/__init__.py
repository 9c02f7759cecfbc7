"""The search and the sums on an NVIDIA GPU. Reach them through `dnm_spark.som.devices`."""
