"""The demo's table: Alpaydin and Kaynak's optical digits (1998), as scikit-learn ships them."""

import pandas as pd
from sklearn.datasets import load_digits

SETTINGS = {"label": "digit", "image": (8, 8), "map": (60, 80)}


def digits() -> pd.DataFrame:
    return load_digits(as_frame=True).frame.rename(columns={"target": "digit"})
