"""The indices by which the C source addresses features and categories."""

from collections import defaultdict

import numpy as np

from ..._model.lowering import ByCategory, Factor
from ..._model.model import Model
from ..parts import lower_model


class FeatureLayout:
    """Assigns an array index to each feature that a term reads, and a C code to each category.

    Terms read `x` itself, unless a feature is derived or has numbers that mean missing. In that
    case the features are first written to a buffer.
    """

    def __init__(self, model: Model) -> None:
        schema = model.schema
        self.lowered_model = lowered = lower_model(model, model.scoring_terms)
        self.factors = [factor for term in lowered.product_terms for factor in term.factors]
        self.factors_by_feature: dict[int, list[Factor]] = defaultdict(list)
        for factor in self.factors:
            self.factors_by_feature[factor.feature].append(factor)
        self.has_buffer = any(
            feature in lowered.derived or feature in schema.missing_values
            for feature in lowered.features
        )
        self.indices = {
            feature: index if self.has_buffer else feature
            for index, feature in enumerate(lowered.features)
        }
        self.input_levels = {
            feature: levels
            for feature, levels in lowered.levels.items()
            if feature not in lowered.derived
        }
        # Per categorical feature, the schema code of each C code.
        self.schema_codes = {
            feature: levels.codes.tolist() for feature, levels in lowered.levels.items()
        }
        for feature, derived in lowered.derived.items():
            if derived.kind == "cross":  # sorted by pair, for binary search
                self.schema_codes[feature].sort(key=derived.values.__getitem__)
            elif derived.part == "day_of_week":
                self.schema_codes[feature] = list(range(len(schema.categories[feature])))

    def build_table(self, factor: ByCategory) -> np.ndarray:
        """Return the value of `factor` for each C code of its feature."""
        return factor.evaluate(np.array(self.schema_codes[factor.feature], float))
