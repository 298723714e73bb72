"""Choosing the fixed-point scale of each numeric feature: its integer is value * scale."""

import itertools
import math
from collections import defaultdict
from fractions import Fraction

from ..._model.lowering import Identity, Ramp, Step
from ..._model.model import Model
from ..._model.statistics import ValueRange
from .layout import FeatureLayout

INT32_MAX = 2**31 - 1
_HEADROOM = 4  # a fractional input may exceed its largest relevant value by this factor
_MAX_OUTLIER_RATIO = 1000  # training values count up to this multiple of the largest threshold
_MIN_RAMP_UNITS = 16
_RATIO_INTERVAL_UNITS = 2**11
_RATIO_THRESHOLD_UNITS = 2**14
_MIN_OFFSET_MARGIN = 4.0


def to_fraction(value: float) -> Fraction:
    """Return the shortest decimal that prints as `value`, so that 0.7 * 10 is exactly 7."""
    return Fraction(repr(float(value)))


def _get_training_range(model: Model, feature: int) -> ValueRange | None:
    return None if model.statistics is None else model.statistics.get_range(feature)


def compute_linear_range(model: Model, feature: int) -> tuple[float, float]:
    """Return the bounds to which a linear term clips `feature`: thrice its training range."""
    value_range = _get_training_range(model, feature)
    if value_range is None:
        raise ValueError(
            f"precision='int' needs the training range of {model.schema.get_name(feature)!r}, "
            "which the model does not store. Fit it again, or use precision='float'."
        )
    margin = value_range.maximum - value_range.minimum or max(abs(value_range.maximum), 1.0)
    if feature == model.offset_feature:
        margin = max(margin, _MIN_OFFSET_MARGIN)
    return value_range.minimum - margin, value_range.maximum + margin


def _find_largest_power(base: int, magnitude: float) -> Fraction:
    """Return the largest power of `base` whose product with `magnitude` fits in an int32."""
    limit = (INT32_MAX - 2) / Fraction(magnitude or 1.0)
    exponent = math.floor(math.log(limit.numerator, base) - math.log(limit.denominator, base))
    power = Fraction(base) ** exponent
    return power if power <= limit else power / base


def _list_intervals(feature: int, layout: FeatureLayout) -> list[tuple[float, float, bool]]:
    """Return (start, end, is_ramp) for each ramp, and for each two adjacent thresholds."""
    intervals = []
    thresholds = set()
    for factor in layout.factors_by_feature[feature]:
        if isinstance(factor, Ramp):
            intervals.append((factor.start, factor.end, True))
        elif isinstance(factor, Step) and math.isfinite(factor.threshold):
            thresholds.add(factor.threshold)
    return intervals + [(*pair, False) for pair in itertools.pairwise(sorted(thresholds))]


def _compute_needed_ratio_scale(feature: int, layout: FeatureLayout) -> float:
    """Return the scale that resolves every ramp and threshold of a ratio finely enough."""
    scales = [
        _RATIO_INTERVAL_UNITS / (end - start) for start, end, _ in _list_intervals(feature, layout)
    ]
    for factor in layout.factors_by_feature[feature]:
        if isinstance(factor, Step) and 0 < abs(factor.threshold) < math.inf:
            scales.append(_RATIO_THRESHOLD_UNITS / abs(factor.threshold))
        elif isinstance(factor, Identity):
            scales.append(math.inf)
    return max(scales, default=1.0)


class FeatureScales:
    """The scales of the numeric features that a model reads, derived ones included.

    An input's scale is a power of ten, so that decimal values and thresholds are exact.
    """

    def __init__(self, model: Model, layout: FeatureLayout) -> None:
        self._model = model
        schema = model.schema
        # Per feature, the largest magnitude of a threshold or of a ramp's end.
        self._magnitudes: dict[int, float] = defaultdict(float)
        for factor in layout.factors:
            if factor.feature not in schema.categories:
                if isinstance(factor, Step):
                    bounds: tuple[float, ...] = (factor.threshold,)
                elif isinstance(factor, Ramp):
                    bounds = (factor.start, factor.end)
                else:
                    bounds = compute_linear_range(model, factor.feature)
                self._include_magnitudes(factor.feature, *bounds)
        derived_features = layout.lowered_model.derived
        # All values of an operand matter, and not only those between its thresholds.
        self._operands = {
            source
            for derived in derived_features.values()
            if derived.kind != "code"
            for source in derived.inputs
        }
        self.scales = {
            feature: self._select_input_scale(feature)
            for feature in sorted(model.input_features - schema.categories.keys())
        }
        for feature, derived in derived_features.items():
            magnitude = self._magnitudes[feature]
            if derived.kind == "calendar":
                self.scales[feature] = Fraction(1)
            elif derived.kind == "ratio":
                numerator, denominator = (self.scales[source] for source in derived.inputs)
                unit = numerator / denominator
                # Each further bit of the quotient takes one more step of the division.
                scale = unit * _find_largest_power(2, 2 * magnitude * float(unit))
                needed_scale = _compute_needed_ratio_scale(feature, layout)
                while scale / 2 >= needed_scale:
                    scale /= 2
                self.scales[feature] = scale
            elif derived.kind in ("sum", "difference"):
                finest = max(self.scales[source] for source in derived.inputs)
                self.scales[feature] = min(finest, _find_largest_power(10, magnitude))
        self._check_resolution(layout)

    def _include_magnitudes(self, feature: int, *values: float) -> None:
        finite_values = [abs(value) for value in values if math.isfinite(value)]
        self._magnitudes[feature] = max([self._magnitudes[feature], *finite_values])

    def _is_whole(self, feature: int) -> bool:
        """Return whether the model is known to read only whole numbers from `feature`."""
        schema = self._model.schema
        derived = schema.get_derived(feature)
        if derived is not None:
            return derived.kind == "calendar" or (
                derived.kind != "ratio" and all(map(self._is_whole, derived.inputs))
            )
        value_range = _get_training_range(self._model, feature)
        if value_range is None:
            return schema.get_kind(feature) in ("boolean", "date")
        markers = schema.missing_values.get(feature, ())
        return value_range.is_whole and all(value % 1 == 0 for value in markers)

    def _select_input_scale(self, feature: int) -> Fraction:
        magnitude = self._magnitudes[feature]
        value_range = _get_training_range(self._model, feature)
        training_magnitude = 0.0
        if value_range is not None:
            training_magnitude = max(-value_range.minimum, value_range.maximum)
        if magnitude and feature not in self._operands:
            training_magnitude = min(training_magnitude, _MAX_OUTLIER_RATIO * magnitude)
        markers = map(abs, self._model.schema.missing_values.get(feature, ()))
        marker_magnitude = max(markers, default=0.0)
        if not self._is_whole(feature) and self._model.schema.get_kind(feature) != "date":
            magnitude = _HEADROOM * max(magnitude, training_magnitude)
            return _find_largest_power(10, max(magnitude, marker_magnitude))
        if feature in self._operands:
            magnitude = max(magnitude, training_magnitude)
        if max(magnitude, marker_magnitude) <= INT32_MAX:
            return Fraction(1)
        return _find_largest_power(10, max(magnitude, marker_magnitude))

    def is_exact(self, feature: int) -> bool:
        """Return whether the integer of `feature` represents its value without rounding."""
        return self._is_whole(feature) and self.scales[feature] >= 1

    def _check_resolution(self, layout: FeatureLayout) -> None:
        """Raise ValueError if rounding a feature would erase a ramp or merge two thresholds."""
        for feature, scale in self.scales.items():
            if self.is_exact(feature):
                continue
            for start, end, is_ramp in _list_intervals(feature, layout):
                units = (to_fraction(end) - to_fraction(start)) * scale
                if units < (_MIN_RAMP_UNITS if is_ramp else 1):
                    raise ValueError(
                        f"precision='int' cannot resolve {self._model.schema.get_name(feature)!r} "
                        f"between {start!r} and {end!r}, since 32 bits cover its range in steps "
                        f"of {float(1 / scale):g}. Center the column or take its logarithm and "
                        "fit again, or use precision='double'."
                    )
