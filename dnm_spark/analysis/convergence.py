"""The convergence measures, which say whether a map fits its rows and is well ordered."""

from typing import Any

import numpy as np

from dnm_spark.analysis.embedding import Embedding

POPSOM_SAMPLE = 50


def convergence_measures(embedding: Embedding, topographic_accuracy: float) -> dict[str, Any]:
    """Return the embedding and convergence measures, under their keys in `metrics.json`."""
    accuracy, agreement = embedding.accuracy, embedding.agreement
    return {
        "feature_significance": embedding.significance.tolist(),
        "embedding_accuracy": accuracy,
        "embedding_accuracy_ks": embedding.ks_accuracy,
        "embedding_agreement": agreement,
        "topographic_accuracy": topographic_accuracy,
        "convergence_index": convergence(accuracy, topographic_accuracy),
        "convergence": convergence(agreement, topographic_accuracy),
    }


def convergence(embedding: float, topographic_accuracy: float) -> float:
    """Average an embedding score and the topographic accuracy, as popsom does."""
    return (embedding + topographic_accuracy) / 2


def sampled_topographic_accuracy(apart: np.ndarray, random: np.random.Generator) -> float:
    """Estimate the topographic accuracy from 50 random rows, as popsom does.

    `apart` says for each row whether its two nearest neurons do not touch.
    """
    return 1 - float(random.choice(apart, min(POPSOM_SAMPLE, len(apart)), replace=False).mean())
