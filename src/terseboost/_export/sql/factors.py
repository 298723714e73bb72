"""SQL expressions that evaluate factors and their products."""

import math
from collections import defaultdict
from collections.abc import Sequence

from ..._data.schema import Schema
from ..._model.lowering import ByCategory, Factor, Identity, Ramp, Step
from .dialects import PortableDialect
from .inputs import InputFormatter
from .literals import (
    format_addend,
    format_difference,
    format_exact,
    format_number,
    format_timestamp,
)
from .query import format_case


class FactorFormatter:
    """Formats factors of the feature columns that `inputs` defines."""

    def __init__(self, schema: Schema, inputs: InputFormatter, dialect: PortableDialect) -> None:
        self._schema = schema
        self._inputs = inputs
        self._dialect = dialect

    def _format_threshold(self, feature: int, value: float) -> str:
        if self._schema.get_kind(feature) == "date":
            return format_timestamp(value)
        return format_exact(value)

    def _format_predicate(self, factor: Factor, false_value: float) -> str | None:
        """Return a predicate for `factor` == 1, or None unless its other value is `false_value`.

        A NULL result counts as false.
        """
        name = self._inputs.columns[factor.feature]
        if isinstance(factor, ByCategory):
            if not {*factor.values.tolist(), factor.otherwise} <= {1, false_value}:
                return None
            differs = factor.values != factor.otherwise
            true_if_missing = factor.otherwise == 1
            if not differs.any():
                return f"1 = {int(true_if_missing)}"
            predicate = self._inputs.format_membership(
                factor.feature,
                factor.codes[differs].tolist(),
                "NOT IN" if true_if_missing else "IN",
            )
        elif isinstance(factor, Step) and set(factor[2:]) <= {1, false_value}:
            is_increasing = factor.above == 1
            true_if_missing = factor.missing == 1
            if factor.threshold == -math.inf:
                if is_increasing == true_if_missing:
                    return f"1 = {int(is_increasing)}"
                if is_increasing:
                    return f"{name} IS NOT NULL"
                return f"{name} IS NULL"
            bound = self._format_threshold(factor.feature, factor.threshold)
            predicate = f"{name} {'>=' if is_increasing else '<'} {bound}"
        else:
            return None
        if true_if_missing:
            return f"({predicate} OR {name} IS NULL)"
        return predicate

    def _format_ramp(self, ramp: Ramp) -> str:
        name = self._inputs.columns[ramp.feature]
        is_increasing = ramp.above > ramp.below
        start, end = (
            self._format_threshold(ramp.feature, bound) for bound in (ramp.start, ramp.end)
        )
        if is_increasing:
            distance = f"{name} {format_addend(format_exact(-ramp.start))}"
        else:
            distance = f"{format_exact(ramp.end)} - {name}"
        interpolated = f"({distance}) / {format_difference(ramp.start, ramp.end)}"
        if min(ramp.below, ramp.above):  # a signed ramp, between -1 and 1
            interpolated = f"2 * {interpolated} - 1"
        below, above, missing = map(format_number, ramp[3:])
        low = (f"{name} <= {start}", below)
        high = (f"{name} >= {end}", above)
        if missing == below:  # NULL reaches the ELSE, which saves a test
            return format_case([high, (f"{name} > {start}", interpolated)], below)
        if missing == above:
            return format_case([low, (f"{name} < {end}", interpolated)], above)
        return format_case([low, high], f"COALESCE({interpolated}, {missing})")

    def _format_factor(self, factor: Ramp | ByCategory | Identity) -> str:
        if isinstance(factor, Identity):
            return f"COALESCE({self._inputs.columns[factor.feature]}, 0)"
        if isinstance(factor, Ramp):
            return self._format_ramp(factor)
        codes_by_value = defaultdict(list)
        for code, value in zip(factor.codes.tolist(), factor.values.tolist(), strict=True):
            codes_by_value[value].append(code)
        codes_by_value.pop(factor.otherwise, None)
        cases = (
            (self._inputs.format_membership(factor.feature, codes), format_number(x))
            for x, codes in codes_by_value.items()
        )
        return format_case(cases, self._dialect.cast_to_double(format_number(factor.otherwise)))

    def format_product(self, factors: Sequence[Factor], weight: float = 1.0) -> str:
        """Format `weight` times the product of `factors`, as a double."""
        predicates = []
        signs = []
        values = []
        for factor in factors:
            if predicate := self._format_predicate(factor, 0):
                predicates.append(predicate)
            elif (predicate := self._format_predicate(factor, -1)) or isinstance(factor, Step):
                signs.append(format_case([(predicate, 1)], -1))
            else:
                values.append(self._format_factor(factor))
        if values:
            if weight != 1:
                values.insert(0, format_number(weight))
        elif signs:
            values = [self._dialect.cast_to_double(format_number(weight))]
        else:
            values = [format_number(weight)]
        product = " * ".join(values + signs)
        if predicates:
            return format_case(
                [(" AND ".join(predicates), product)], self._dialect.cast_to_double("0")
            )
        return product
