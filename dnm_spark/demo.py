"""The demo's table: Alpaydin and Kaynak's optical digits (1998), as scikit-learn ships them."""

from pathlib import Path

from sklearn.datasets import load_digits

SETTINGS = {"label": "digit", "image": (8, 8), "map": (60, 80)}


def write_digits(folder: Path) -> Path:
    path = folder / "digits.parquet"
    load_digits(as_frame=True).frame.rename(columns={"target": "digit"}).to_parquet(path)
    return path
