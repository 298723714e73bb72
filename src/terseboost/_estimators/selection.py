"""The scikit-learn feature selector interface of an estimator."""

from typing import Any

import numpy as np
from sklearn.base import TransformerMixin

from .._data.inputs import InputData, match_columns
from .._data.partitioning import is_dask
from .._distributed.lazy import make_empty_input
from .base import Estimator


class FeatureSelector(TransformerMixin, Estimator):
    def get_support(self, indices: bool = False) -> np.ndarray:
        """Return a mask of the features that the model uses, or their indices."""
        mask = np.zeros(self._fitted_model.schema.n_inputs, bool)
        mask[list(self._fitted_model.input_features)] = True
        return np.flatnonzero(mask) if indices else mask

    def transform(self, X: Any) -> Any:
        """Return the columns of X that the model uses, unchanged."""
        used_features = self.get_support(indices=True)
        source = make_empty_input(X) if is_dask(X) else InputData(X)
        column_indices = match_columns(
            source, self._fitted_model.schema, type(self).__name__, used_features.tolist()
        )
        selected_columns = [column_indices[feature] for feature in used_features]
        if not is_dask(X):
            return source.select(selected_columns)
        return (
            X[list(source.select(selected_columns))] if source.is_frame else X[:, selected_columns]
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns that `transform` keeps."""
        used_features = self.get_support(indices=True)
        schema = self._fitted_model.schema
        if input_features is None:
            return np.array([schema.get_name(feature) for feature in used_features], object)
        if len(input_features) != schema.n_inputs:
            raise ValueError(f"input_features should have length equal to {schema.n_inputs}.")
        if schema.names is not None and tuple(input_features) != schema.names:
            raise ValueError("input_features is not equal to feature_names_in_.")
        return np.asarray(input_features, object)[used_features]
