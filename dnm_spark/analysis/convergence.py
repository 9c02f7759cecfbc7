"""Whether a map is trained: half how well it covers the rows, and half how well it is ordered."""

from typing import Any

import numpy as np

from dnm_spark.analysis.embedding import Embedding

POPSOM_SAMPLE = 50


def convergence_measures(embedding: Embedding, topographic_accuracy: float) -> dict[str, Any]:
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
    return (embedding + topographic_accuracy) / 2


def sampled_topographic_accuracy(apart: np.ndarray, random: np.random.Generator) -> float:
    """popsom's estimate from 50 rows. `apart` is whether each row's two best units do not touch."""
    return 1 - float(random.choice(apart, min(POPSOM_SAMPLE, len(apart)), replace=False).mean())
