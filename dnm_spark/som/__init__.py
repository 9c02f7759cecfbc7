"""The batch self-organizing map, on NumPy and Numba alone. `training.py` is the place to start."""
