"""Building the SELECT statement of a model, independently of the dialect."""

import math
import warnings
from collections.abc import Mapping, Sequence

from ..._model.lowering import Factor
from ..._model.model import Model
from ..._model.shapley import expand_shapley_values, has_reference
from ..._threads import ONE_THREAD
from ..options import ExportOptions
from ..parts import (
    compute_export_cutoff,
    describe_outputs,
    get_python_labels,
    lower_model,
)
from .factors import FactorFormatter
from .inputs import InputFormatter
from .literals import format_addend, format_exact, format_number
from .query import Query, format_case, format_maximum, format_sum
from .vendors import create_dialect

_TERMS_PER_STEP = 200

Columns = list[tuple[str, str]]  # names and expressions
Weights = Mapping[str, float | str]  # by the name of the sum column


def _format_exp(exponent: str) -> str:
    """Format EXP with a clipped exponent, as PostgreSQL raises on overflow and underflow."""
    clipped = format_case([(f"{exponent} < -709", -709), (f"{exponent} > 709", 709)], exponent)
    return f"EXP({clipped})"


class _SelectBuilder:
    """Builds the query for one model."""

    def __init__(self, model: Model, options: ExportOptions) -> None:
        self._model = model
        self._options = options
        self._lowered_model = lower_model(model)
        self._dialect = dialect = create_dialect(options)
        table = ".".join(map(dialect.format_source_name, options.table.split(".")))
        self._query = Query(f"{table} AS source", dialect.fence)
        self._explained_model = options.scorecard_classifier or model
        input_model = self._lowered_model
        if options.scorecard_classifier and options.reasons:
            input_model = lower_model(model, model.terms + self._explained_model.scoring_terms)
        self._inputs = InputFormatter(model.schema, input_model, dialect)
        self._factors = FactorFormatter(model.schema, self._inputs, dialect)
        self._score_columns = [f"score_{k}" for k in range(model.outputs.count)]

    def _add_sum_steps(
        self,
        title: str,
        initial_values: Mapping[str, str],
        terms: Sequence[tuple[Sequence[Factor], Weights]],
    ) -> None:
        """Add columns that sum `terms`, one term per line. Shared products are computed once."""
        for start in range(0, len(terms) or 1, _TERMS_PER_STEP):
            lines = {
                name: [name if start else initial_value]
                for name, initial_value in initial_values.items()
            }
            shared_products = {}
            for index, (factors, weights) in enumerate(terms[start:][:_TERMS_PER_STEP], start):
                for name, weight in weights.items():
                    if len(weights) == 1 and isinstance(weight, float):
                        lines[name].append(
                            format_addend(self._factors.format_product(factors, weight))
                        )
                    elif weight:
                        shared_products[f"term_{index}"] = factors
                        weight_text = weight if isinstance(weight, str) else format_number(weight)
                        lines[name].append(format_addend(f"{weight_text} * term_{index}"))
            self._query.add_step(
                "terms", {n: self._factors.format_product(f) for n, f in shared_products.items()}
            )
            self._query.drop_columns(shared_products)
            self._query.add_step(
                title, {name: "\n  ".join(addends) for name, addends in lines.items()}
            )

    def _format_double(self, value: float) -> str:
        return self._dialect.cast_to_double(format_number(value))

    def _add_predictions(self) -> Columns:
        """Add the steps that the predictions need, and return their output columns."""
        outputs = self._model.outputs
        link = self._model.link.kind
        values = self._score_columns
        labels = list(map(self._dialect.format_label, get_python_labels(outputs)))
        if outputs.task == "multiclass":
            self._query.add_maximum(values, "max_score")
            branches = zip(values[:-1], labels, strict=False)
            return [("prediction", format_case(branches, labels[-1], operand="max_score"))]
        if labels:
            values = [self._format_binary_label(score, labels) for score in values]
        elif link == "log":
            values = list(map(_format_exp, values))
        elif link == "quantile":
            values = self._add_quantiles()
        return list(zip(self._list_prediction_names(), values, strict=True))

    def _list_prediction_names(self) -> list[str]:
        outputs = self._model.outputs
        if outputs.count == 1:
            return ["prediction"]
        suffixes = outputs.names or range(outputs.count)
        names = [self._dialect.sanitize_alias(f"prediction_{suffix}") for suffix in suffixes]
        if len(set(names)) < len(names):
            names = [f"{name}_{index}" for index, name in enumerate(names)]
        return list(map(self._dialect.quote_identifier, names))

    def _format_binary_label(self, score: str, labels: list[str]) -> str:
        cutoff = format_exact(compute_export_cutoff(self._model))
        branches = [(f"{score} > {cutoff}", labels[1])]
        if self._model.offset_feature is None:
            return format_case(branches, labels[0])
        return format_case([*branches, (f"{score} IS NOT NULL", labels[0])], "NULL")

    def _add_quantiles(self) -> list[str]:
        """Add the steps for the running maximum of the scores, and return it within the bounds."""
        values = self._score_columns
        for exponent in range((len(values) - 1).bit_length()):
            pairs = enumerate(zip(values, values[2**exponent :], strict=False), 2**exponent)
            running_maxima = {f"quantile_{k}": format_maximum(pair) for k, pair in pairs}
            self._query.add_step("quantiles", running_maxima)
            values = [*values[: 2**exponent], *running_maxima]
        link = self._model.link
        bounds = [
            (operator, format_exact(bound))
            for operator, bound in (("<", link.minimum), (">", link.maximum))
            if math.isfinite(bound)
        ]
        return [
            format_case(
                [(f"{value} {operator} {bound}", bound) for operator, bound in bounds], value
            )
            for value in values
        ]

    def _add_probabilities(self) -> Columns:
        """Add the steps that the probabilities need, and return their output columns."""
        link = self._model.link
        task = self._model.outputs.task

        def format_logit(score: str) -> str:
            scaled = score if link.scale == 1 else f"{format_number(link.scale)} * {score}"
            if link.offset:
                return f"({scaled} {format_addend(format_number(link.offset))})"
            return f"({scaled})"

        def format_logistic(exponent: str) -> str:
            return f"1 / (1 + {_format_exp(exponent)})"

        logits = list(map(format_logit, self._score_columns))
        if task != "multiclass":
            probabilities = [format_logistic(f"-{logit}") for logit in logits]
            if task == "binary":
                probabilities.insert(0, format_logistic(logits[0]))
        else:
            max_logit = format_logit("max_score")
            # Below -40 the logistic equals exp, so the shift cancels in the normalization.
            shift = format_case([(f"{max_logit} < -40", f"{max_logit} + 40")], 0)
            odds = {}
            for output, logit in enumerate(logits):
                if link.kind == "softmax":
                    odds[f"odds_{output}"] = _format_exp(f"{logit} - {max_logit}")
                else:
                    odds[f"odds_{output}"] = format_logistic(f"{shift} - {logit}")
            self._query.add_step("odds", odds)
            self._query.add_step("odds", {"odds_sum": format_sum(list(odds))})
            probabilities = [f"{name} / odds_sum" for name in odds]
        return [(f"probability_{index}", value) for index, value in enumerate(probabilities)]

    def _add_reasons(self) -> Columns:
        """Rank the features by Shapley value, and return the output columns of the top ones."""
        model = self._explained_model
        query = self._query
        n_reasons = self._options.reasons
        if not has_reference(model.scoring_terms):
            raise ValueError(
                "Reasons need training statistics, which a version 1 model file lacks. "
                "Fit the model again, or export it without reasons."
            )
        shapley_columns = self._add_shapley_columns()
        explainer = model.get_shapley_explainer(None, ONE_THREAD)
        names = {
            feature: self._dialect.quote_string(model.schema.get_name(feature))
            for feature in shapley_columns
        }
        tolerances = dict(
            zip(explainer.features.tolist(), map(format_number, explainer.tolerances), strict=True)
        )
        query.drop_columns(self._inputs.columns.values())
        has_score = "" if model.offset_feature is None else " AND score_0 IS NOT NULL"
        query.add_step(
            "shapley",
            {
                column: format_case([(f"{column} > {tolerances[feature]}{has_score}", column)], 0)
                for feature, column in shapley_columns.items()
            },
        )
        reasons = [f"reason_{rank + 1}" for rank in range(n_reasons)]
        for reason in reasons[: len(shapley_columns)]:
            query.add_maximum(list(shapley_columns.values()), "max_shapley")
            branches = [(0, "NULL"), *zip(shapley_columns.values(), shapley_columns, strict=True)]
            query.add_step("reason", {reason: format_case(branches, "NULL", operand="max_shapley")})
            query.add_step(
                "shapley",
                {
                    column: format_case([(feature, 0)], column, reason)
                    for feature, column in shapley_columns.items()
                },
            )
        null_text = self._dialect.cast_to_text("NULL")
        expressions = [
            format_case(names.items(), null_text, reason)
            for reason in reasons[: len(shapley_columns)]
        ]
        return list(
            zip(reasons, expressions + [null_text] * (n_reasons - len(expressions)), strict=True)
        )

    def _add_shapley_columns(self) -> dict[int, str]:
        """Add a column of Shapley values for each input, and return the names by input."""
        model = self._explained_model
        output = self._explained_model.explained_output
        if output is None:
            if model.outputs.task != "multiclass":
                self._query.add_maximum(self._score_columns, "max_score")
            predicted_output = format_case(
                zip(self._score_columns, range(len(self._score_columns)), strict=True),
                0,
                "max_score",
            )
            self._query.add_step("output", {"predicted_output": predicted_output})

        # Of two classes, reasons are toward the positive one.
        sign = 1.0 if model.outputs.positive_index else -1.0

        def select_weight(weights: list[float]) -> float | str:
            if output is not None:
                return sign * weights[output]
            return format_case(
                enumerate(map(format_number, weights[:-1])),
                self._format_double(weights[-1]),
                "predicted_output",
            )

        shapley_columns = {}
        initial_values = {}
        terms: dict[tuple[int, ...], tuple[Sequence[Factor], dict[str, float | str]]] = {}
        expansions = expand_shapley_values(model.scoring_terms, model.schema)
        for feature, (constant, *product_terms) in expansions.items():
            shapley_columns[feature] = name = f"shapley_{feature}"
            initial_value = select_weight(constant.weights.tolist())
            if not isinstance(initial_value, str):
                initial_value = self._format_double(initial_value)
            initial_values[name] = initial_value
            for weights, factors in product_terms:
                _, weight_by_column = terms.setdefault(tuple(map(id, factors)), (factors, {}))
                weight_by_column[name] = select_weight(weights.tolist())
        self._add_sum_steps("shapley", initial_values, list(terms.values()))
        return shapley_columns

    def build(self) -> str:
        """Return the text of the query."""
        options = self._options
        dialect = self._dialect
        keep = [options.keep] if isinstance(options.keep, str) else options.keep
        passthrough_columns = {
            f"passthrough_{index}": dialect.format_source_name(name)
            for index, name in enumerate(keep)
        }
        self._inputs.add_steps(
            self._query, {k: f"source.{name}" for k, name in passthrough_columns.items()}
        )
        intercepts = list(map(self._format_double, self._lowered_model.intercept))
        if self._model.offset_feature is not None:
            intercepts[0] += f"\n  + {self._inputs.columns[self._model.offset_feature]}"
        terms = [
            (factors, dict(zip(self._score_columns, weights.tolist(), strict=True)))
            for weights, factors in self._lowered_model.product_terms
        ]
        self._add_sum_steps(
            "scores", dict(zip(self._score_columns, intercepts, strict=True)), terms
        )
        columns = [(name, alias) for alias, name in passthrough_columns.items()]
        if not options.reasons:
            self._query.drop_columns(self._inputs.columns.values())
        if options.scorecard_classifier:
            columns.append(("points", dialect.cast("score_0", "INTEGER")))
        else:
            columns += [
                *self._add_predictions(),
                *zip(self._score_columns, self._score_columns, strict=True),
            ]
        if options.probabilities:
            columns += self._add_probabilities()
        if options.reasons:
            columns += self._add_reasons()
        header_lines = describe_outputs(self._model, options.scorecard_classifier)
        return "".join(map(dialect.format_comment, header_lines)) + self._query.render(columns)


def to_sql(model: Model, options: ExportOptions) -> str:
    """Return a SELECT statement that predicts as `model` does."""
    notation = model.schema.notation
    if notation.decimal == "," or notation.units or notation.date_formats:
        warnings.warn(
            "The training file used a custom notation, such as decimal commas, units or a date "
            "format, which the SQL does not read. Run it on typed columns, or on text with plain "
            "numbers and ISO dates.",
            stacklevel=5,
        )
    return _SelectBuilder(model, options).build()
