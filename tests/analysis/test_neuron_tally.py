import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnm_spark.analysis.neuron_tally import NeuronTally, as_text, for_every_neuron, majority_labels


@given(st.integers(0, 2**32), st.integers(1, 5), st.sampled_from([3, 7, 100]))
def test_merged_in_any_pieces_it_equals_a_group_by(seed, n_parts, block):
    rng, n = np.random.default_rng(seed), 200
    neurons, labels = rng.integers(20, size=n, dtype=np.int32), rng.choice(list("abc"), n)
    rows = pa.record_batch(
        {
            "id": rng.integers(2**63, 2**64, n, np.uint64),
            "label": pa.array(labels, mask=rng.random(n) < 0.2),
            "neuron": pa.array(neurons, mask=neurons == 4),
            "distance": rng.random(n, np.float32),
            "outlier_score": rng.random(n, np.float32),
            "topographic_error": rng.random(n) < 0.1,
        }
    )
    tally = NeuronTally.merge([NeuronTally.of(rows[:10])])
    for part in np.array_split(np.arange(10, n), n_parts):
        tally = NeuronTally.merge([tally, NeuronTally.of(rows.take(part))])
    blocks = [part for _, part in tally.blocks(block)]
    found = {}
    for tables in zip(*(part.per_neuron() for part in blocks), strict=True):
        found |= for_every_neuron(pa.concat_tables(tables), 20)

    frame = rows.to_pandas().dropna(subset="neuron")
    for neuron, own in frame.groupby("neuron"):
        row = {name: column[int(neuron)].as_py() for name, column in found.items()}
        assert (row["hits"], row["topographic_errors"]) == (len(own), own.topographic_error.sum())
        assert (row["first_id"], row["last_id"]) == (own.id.min(), own.id.max())
        assert row["mean_distance"] == pytest.approx(own.distance.mean())
        assert row["max_outlier_score"] == own.outlier_score.max()
        ranked = sorted(own.label.value_counts().items(), key=lambda x: (-x[1], x[0]))
        listed = [(row[name], row[f"{name}_hits"]) for name in ("label", "second_label")]
        assert listed == [*ranked, (None, None), (None, None)][:2]
    assert found["hits"][4].as_py() is None

    clusters = np.arange(20) % 3
    counts = pd.crosstab(clusters[frame.neuron.astype(int)], frame.label.to_numpy())
    assert majority_labels([table for part in blocks for table in part.per_cluster(clusters)]) == [
        {"cluster": c, "label": own.idxmax(), "with_label": own.max(), "labelled": own.sum()}
        for c, own in counts.iterrows()
    ]


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([1.0, -2.5, None], ["1.0", "-2.5", None]),
        ([2**62, 7], [str(2**62), "7"]),
        ([True], ["true"]),
        ([b"a", b"\xff", None], ["a", r"\xff", None]),
    ],
)
def test_ids_and_labels_as_text(values, texts):
    assert as_text(pa.chunked_array([values])).to_pylist() == texts
