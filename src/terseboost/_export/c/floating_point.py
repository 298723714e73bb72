"""Rendering a model as C in double or float."""

import math
from typing import Any

import numpy as np

from ..._data.schema import DerivedFeature
from ..._model.lowering import ByCategory, Factor, Ramp, Step
from ..._model.model import Model
from ..options import ExportOptions
from . import floating_point_templates as templates
from .layout import FeatureLayout
from .literals import (
    FLOAT32_MAX,
    define_array,
    format_initializer,
    format_number,
    format_threshold,
    select_integer_type,
)
from .renderer import Renderer
from .templates import POINTS

_OPERATORS = {"sum": "+", "difference": "-", "ratio": "/"}


class FloatingPointRenderer(Renderer):
    """Renders a loop over all terms, which sums them in the predictor's order."""

    preamble = templates.PREAMBLE
    helpers = templates.HELPERS

    def __init__(self, model: Model, options: ExportOptions) -> None:
        super().__init__(model, options)
        self._lowered_model = self._layout.lowered_model
        self._precision = options.precision
        is_float = options.precision == "float"
        term_lengths = [len(term.factors) for term in self._lowered_model.product_terms]
        self._substitutions |= {
            "number": options.precision,
            "missing": "NAN",
            "include": "math.h",
            "description": self._fill(templates.DESCRIPTION),
            "f": "f" if is_float else "",
            "time_tolerance": templates.FLOAT_TIME_TOLERANCE if is_float else "",
            "max_seconds": format_number(2.0**53, options.precision),
            "n_terms": len(term_lengths),
            "length_type": select_integer_type(max(term_lengths, default=0)),
        }

    def _format_input(self, feature: int, value: float) -> str:
        return format_number(value, self._precision)

    def _format_score(self, score: float) -> str:
        if abs(score) > FLOAT32_MAX and self._precision == "float":
            score = math.copysign(math.inf, score)
        return format_number(score, self._precision)

    def _render_missing_test(self, expression: str) -> str:
        return f"!isfinite({expression})"

    def _render_arithmetic(self, feature: int, derived: DerivedFeature, inputs: list[str]) -> str:
        if derived.kind == "calendar":
            return self._render_calendar_part(derived, inputs[0], derived.utc_offset)
        left, right = (f"({text})" if "?" in text else text for text in inputs)
        return f"{self._prefix}require_finite({left} {_OPERATORS[derived.kind]} {right})"

    def _define_number_array(self, name: str, values: Any) -> str:
        items = (format_number(value, self._precision) for value in np.ravel(values).tolist())
        return define_array(f"static const {self._precision} {self._prefix}{name}", items)

    def _render_predictors(self) -> list[str]:
        model = self._model
        offset_check = ""
        if model.offset_feature is not None:
            offset = f"x[{self._layout.indices[model.offset_feature]}]"
            offset_check = self._render_offset_check(offset, "sums[0] = NAN")
        functions = [
            self._fill(
                templates.SCORES,
                feature_buffer=self._render_feature_buffer(),
                offset_check=offset_check,
            )
        ]
        if model.outputs.task == "binary":
            functions.append(self._render_binary_class())
        elif model.outputs.task == "multiclass":
            functions.append(self._fill(templates.MULTICLASS_CLASS))
        if self._options.scorecard_classifier:
            functions.append(self._fill(POINTS, points="(long)score"))
        elif model.outputs.task == "regression":
            functions.append(self._render_values(templates.LOG_LINK))
        else:
            functions.append(
                self._fill(
                    templates.PROBABILITIES,
                    link=self._fill(templates.PROBABILITY_LINKS[model.link.kind]),
                    scale=format_number(model.link.scale, self._precision),
                    offset=format_number(model.link.offset, self._precision),
                )
            )
        if model.baseline_hazard is not None:
            n_times = len(model.baseline_hazard.times)
            functions.append(self._fill(templates.SURVIVAL, n_times=n_times))
        return functions

    def _render_hazard_arrays(self) -> list[str]:
        hazard = self._model.baseline_hazard
        if hazard is None:
            return []
        with np.errstate(divide="ignore"):
            log_hazard = np.log(np.append(0.0, hazard.cumulative_hazard))
        return [
            self._define_number_array("event_times", hazard.times),
            self._define_number_array("log_cumulative_hazard", log_hazard),
        ]

    def _render_terms(self) -> list[str]:
        intercept = self._lowered_model.intercept
        terms = self._lowered_model.product_terms
        encoder = _FactorEncoder(self._layout, self._precision)
        rows = [encoder.encode(factor) for term in terms for factor in term.factors]
        category_fields = ""
        if self._layout.schema_codes:
            table_size = max(8 * len(encoder.category_bits), len(encoder.category_values))
            table_type = select_integer_type(table_size)
            category_fields = self._fill(templates.CATEGORY_FIELDS, table_type=table_type)
        cases = [
            f"    if (f->kind == {code}) {{ /* {kind} */\n{self._fill(body)}\n    }}"
            for code, (kind, body) in enumerate(templates.KINDS.items())
            if kind in (encoder.kinds or {"step"})
        ]
        sections = [
            self._fill(templates.FACTOR, category_fields=category_fields),
            define_array(
                self._fill("static const struct ${p}factor ${p}factors"),
                rows,
                filler="{0, 0, 0, 0, 0, 0, 0}",
            ),
            define_array(
                self._fill("static const $length_type ${p}term_lengths"),
                (str(len(term.factors)) for term in terms),
            ),
            self._define_number_array("intercept", intercept),
            self._define_number_array("weights", [term.weights for term in terms] or 0 * intercept),
            *self._render_hazard_arrays(),
        ]
        if "category set" in encoder.kinds:
            declaration = self._fill("static const uint8_t ${p}category_bits")
            sections.append(define_array(declaration, map(str, encoder.category_bits)))
        if "category table" in encoder.kinds:
            sections.append(self._define_number_array("category_values", encoder.category_values))
        return [*sections, self._fill(templates.EVALUATE_FACTOR, cases="\n".join(cases))]


class _FactorEncoder:
    """Encodes factors as C struct initializers, and collects the arrays of categorical ones."""

    def __init__(self, layout: FeatureLayout, precision: str) -> None:
        self._layout = layout
        self._precision = precision
        self.kinds: set[str] = set()
        self.category_bits = bytearray()
        self.category_values: list[float] = []

    def encode(self, factor: Factor) -> str:
        """Return the struct initializer of `factor`."""
        start = "0"
        end = "0"
        below = 0.0
        above = 0.0
        missing = 0.0
        offset = 0
        count = 0
        if isinstance(factor, Step):
            kind = "step"
            below, above, missing = factor[2:]
            start = end = format_threshold(factor.threshold, self._precision)
        elif isinstance(factor, Ramp):
            start = format_number(factor.start, self._precision)
            end = format_number(factor.end, self._precision)
            kind = "ramp" if start != end else "step"  # both ends may be the same float
            below, above, missing = factor[3:]
        elif isinstance(factor, ByCategory):
            values = self._layout.build_table(factor)
            missing = factor.otherwise
            count = len(values)
            non_default_values = set(values[values != missing].tolist())
            if len(non_default_values) <= 1 and non_default_values | {missing} <= {-1, 0, 1}:
                kind = "category set"
                offset = len(self.category_bits)
                below = missing
                above = max(non_default_values, default=missing)
                self.category_bits += np.packbits(values != missing, bitorder="little").tobytes()
            else:
                kind = "category table"
                offset = len(self.category_values)
                self.category_values += values.tolist()
        else:
            kind = "identity"
        self.kinds.add(kind)
        table_fields = [offset, count] if self._layout.schema_codes else []
        integer_fields = [
            *table_fields,
            self._layout.indices[factor.feature],
            int(below),
            int(above),
            list(templates.KINDS).index(kind),
        ]
        missing_literal = format_number(missing, self._precision)
        return format_initializer([start, end, missing_literal, *integer_fields])
