"""Models saved by each release, on generated rows, open and predict what they did."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from terseboost import load

SAVED_DIRECTORY = Path(__file__).parent / "saved"
SAVED_PATHS = [
    path for path in sorted(SAVED_DIRECTORY.glob("*/*.json")) if path.name != "expected.json"
]


@pytest.mark.parametrize("path", SAVED_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_released_model_loads_and_predicts_as_before(path):
    expected = json.loads(path.with_name("expected.json").read_text())
    model = load(path)
    X = pd.DataFrame(expected["rows"]).astype({"day": "M8[us]"})
    actual = model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)
    np.testing.assert_allclose(actual, expected["answers"][path.name], rtol=1e-12)
