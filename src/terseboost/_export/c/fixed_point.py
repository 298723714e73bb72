"""Rendering a model as C in fixed point: no floating point, no library calls and no overflow."""

import math
from fractions import Fraction

import numpy as np

from ..._data.schema import DerivedFeature
from ..._model.lowering import Identity
from ..._model.model import Model
from ..options import ExportOptions
from . import fixed_point_templates as templates
from .fixed_point_terms import TermRenderer
from .literals import define_array, format_int32
from .quantization import INT32_MIN, has_scale_per_output, quantize_model
from .renderer import Renderer
from .scales import INT32_MAX, FeatureScales, compute_linear_range, to_fraction
from .templates import POINTS

_EXP_BITS = 30  # fractional bits of an exponential
_MAX_EXP_STEPS = 20
_LOG_VALUE_HEADROOM = math.log(2**10)  # of predictions, over the upper training quantile
_UINT32_MAX = 2**32 - 1
_CALENDAR_EPOCH_DAY = 11_017  # 1 March 2000, in days since 1970
_DAYS_PER_400_YEARS = 146_097


def _format_scale(scale: Fraction) -> str:
    if scale.denominator == 1 and scale < 2**63:
        return str(scale)
    return repr(float(scale))


class FixedPointRenderer(Renderer):
    """Renders C whose inputs, scores and predictions are scaled integers."""

    preamble = templates.PREAMBLE
    helpers = templates.HELPERS

    def __init__(self, model: Model, options: ExportOptions) -> None:
        super().__init__(model, options)
        feature_scales = FeatureScales(model, self._layout)
        self._scales = feature_scales.scales
        self._fixed_model = quantize_model(model, self._layout, feature_scales)
        self._score_bits = int(self._fixed_model.score_bits[0])
        self._score_scale = Fraction(2) ** self._score_bits
        self._substitutions |= {
            "number": "int32_t",
            "missing": f"{self._prefix.upper()}MISSING_VALUE",
            "include": "stdint.h",
            "description": self._fill(templates.DESCRIPTION),
            "class_bits": model.outputs.count.bit_length(),
            "logarithm_array": "",
        }
        if model.link.kind == "log" or options.probabilities:
            self._substitutions["logarithm_array"] = self._define_logarithms()
        if model.link.kind == "log":
            max_log = (_EXP_BITS - self._count_value_bits()) * math.log(2)
            self._substitutions["max_log"] = self._format_score(max_log)
        self._term_renderer = TermRenderer(
            self._fixed_model, self._layout, model.outputs.task == "multiclass", self._fill
        )

    def _format_input(self, feature: int, value: float) -> str:
        return format_int32(round(to_fraction(value) * self._scales[feature]))

    def _format_score(self, score: float) -> str:
        scaled = math.floor(Fraction(score) * self._score_scale)
        return format_int32(min(max(scaled, -INT32_MAX), INT32_MAX))

    def _render_missing_test(self, expression: str) -> str:
        return f"{expression} == {self._substitutions['missing']}"

    def _define_logarithms(self) -> str:
        link = self._model.link
        if link.scale <= 0:
            raise ValueError(
                f"precision='int' gives no probabilities for a link whose scale is {link.scale}. "
                "Export with probabilities=False."
            )
        unit = float(self._score_scale) / (1.0 if link.kind == "log" else link.scale)
        logarithms = np.round(-np.log1p(-(0.5 ** np.arange(1, _MAX_EXP_STEPS + 1))) * unit)
        items = [str(max(int(logarithms[0]), 1))]
        items += [str(int(logarithm)) for logarithm in logarithms[1:] if logarithm]
        return define_array(self._fill("static const uint32_t ${p}logarithms"), items)

    def _count_value_bits(self) -> int:
        """Return the fractional bits of a prediction under the log link."""
        max_score = self._fixed_model.max_scores.max()
        statistics = self._model.statistics
        if statistics is not None:
            # The bound assumes that all terms peak together, which would waste the resolution.
            edges = [edge for histogram in statistics.score_histograms for edge in histogram.edges]
            max_score = min(max_score, max(edges, default=math.inf) + _LOG_VALUE_HEADROOM)
        return _EXP_BITS - math.ceil(max_score / math.log(2))

    def _render_feature(self, feature: int) -> str:
        expression = super()._render_feature(feature)
        if offset := self._fixed_model.feature_offsets.get(feature):
            return self._render_call("add", expression, offset)
        return expression

    def _render_arithmetic(self, feature: int, derived: DerivedFeature, inputs: list[str]) -> str:
        scales = [self._scales[source] for source in derived.inputs]
        if derived.kind == "calendar":
            return self._render_calendar(derived, inputs[0], scales[0])
        if derived.kind == "ratio":
            shift = round(math.log2(self._scales[feature] * scales[1] / scales[0]))
            return self._render_call("compute_ratio", *inputs, shift)
        if derived.kind == "difference":
            inputs = [inputs[0], self._render_call("negate", inputs[1])]
        operands = []
        for scale, expression in zip(scales, inputs, strict=True):
            ratio = self._scales[feature] / scale
            if ratio < 1:
                divisor = min(int(1 / ratio), INT32_MAX)
                expression = self._render_call("compute_ratio", expression, divisor, 0)
            operands.append((math.ceil(ratio), expression))
        # The result is no finer than the finer operand, so at most one has a multiplier.
        (_, addend), (multiplier, multiplicand) = sorted(operands)
        if multiplier == 1:
            return self._render_call("add", multiplicand, addend)
        limits = (f"{min(multiplier, _UINT32_MAX)}u", f"{_UINT32_MAX // multiplier}u")
        return self._render_call("add_scaled", multiplicand, *limits, addend)

    def _render_calendar(self, derived: DerivedFeature, value: str, scale: Fraction) -> str:
        units_per_hour = 3600 * scale
        if units_per_hour.denominator != 1:
            raise ValueError(
                f"precision='int' cannot hold {self._model.schema.get_name(derived.inputs[0])!r}, "
                "whose dates lie more than 6,800 years from 1970. Use precision='double'."
            )
        first_unit = INT32_MIN + math.floor(derived.utc_offset * scale)
        first_day, first_time = divmod(first_unit, 24 * int(units_per_hour))
        first_day = (first_day - _CALENDAR_EPOCH_DAY) % _DAYS_PER_400_YEARS
        return self._render_calendar_part(derived, value, units_per_hour, first_day, first_time)

    def _render_scale_macros(self) -> list[str]:
        model = self._model
        linear_features = {f.feature for f in self._layout.factors if isinstance(f, Identity)}
        input_scales = []
        for feature, name in self._macro_names.items():
            if feature in self._scales:
                scale = _format_scale(self._scales[feature])
                macro = self._fill("#define ${P}SCALE_$name $scale", name=name, scale=scale)
                if feature in linear_features:
                    low, high = compute_linear_range(model, feature)
                    macro += f" /* values are clipped to [{low:.6g}, {high:.6g}] */"
                input_scales.append(macro)
        bits = self._fixed_model.score_bits.tolist()
        errors = np.ceil(self._fixed_model.errors).astype(int).tolist()
        suffixes = [f"_{output}" for output in range(model.outputs.count)]
        if not has_scale_per_output(model):
            suffixes = [""]
            errors = [max(errors)]
        prefix = self._prefix.upper()
        score_scales = [
            f"#define {prefix}SCORE_SCALE{suffix} {_format_scale(Fraction(2) ** exponent)}\n"
            f"#define {prefix}MAX_SCORE_ERROR{suffix} {error} /* {error * 2.0**-exponent:.2g} */"
            for suffix, exponent, error in zip(suffixes, bits, errors, strict=False)
        ]
        macros = [
            self._fill(
                templates.SCALE_MACROS,
                input_scales="\n".join(input_scales),
                score_scales="\n".join(score_scales),
            )
        ]
        if model.link.kind == "log":
            value_scale = _format_scale(Fraction(2) ** self._count_value_bits())
            macros.append(self._fill(templates.VALUE_MACROS, value_scale=value_scale))
        if self._options.probabilities:
            macros.append(self._fill(templates.PROBABILITY_MACRO))
        return macros

    def _render_terms(self) -> list[str]:
        return self._term_renderer.render_sum_terms(self._render_feature_buffer())

    def _render_scores(self) -> str:
        statements = self._term_renderer.render_score_statements()
        if self._model.offset_feature is not None:
            statements += self._render_offset_check(
                f"({self._render_input(self._model.offset_feature)})",
                self._fill("scores[0] = $missing"),
            )
        return self._fill(templates.SCORES, statements=statements)

    def _render_points(self) -> str:
        half = self._score_scale / 2
        if half < 1 or self._fixed_model.errors.max() >= half:
            raise ValueError(
                "precision='int' cannot hold this scorecard's points exactly. Use a smaller "
                "base_points or double_odds, or precision='double'."
            )
        bits = self._score_bits
        points = f"score < 0 ? -(({half} - score) >> {bits}) : ({half} + score) >> {bits}"
        return self._fill(POINTS, points=points)

    def _render_probabilities(self) -> str:
        link = self._model.link
        link_offset = ""
        if link.offset:
            offset = self._format_score(link.offset / link.scale)
            link_offset = self._fill(templates.LINK_OFFSET, offset=offset)
        return self._fill(
            templates.PROBABILITIES,
            offset_check=self._render_offset_check("p[0]", "return"),
            link_offset=link_offset,
            link=self._fill(templates.PROBABILITY_LINKS[link.kind]),
        )

    def _render_predictors(self) -> list[str]:
        task = self._model.outputs.task
        functions = [self._render_scores()]
        if task == "binary":
            functions.append(self._render_binary_class())
        elif task == "multiclass":
            statements = self._term_renderer.render_argmax_statements()
            functions.append(self._fill(templates.MULTICLASS_CLASS, statements=statements))
        if self._options.scorecard_classifier:
            functions.append(self._render_points())
        elif task == "regression":
            scale = "VALUE_SCALE" if self._model.link.kind == "log" else "SCORE_SCALE"
            functions.append(self._render_values(templates.LOG_LINK, f", times ${{P}}{scale}"))
        elif self._options.probabilities:
            functions.append(self._render_probabilities())
        return functions
