"""The first steps of a query: reading the input columns and computing the derived features."""

import datetime as dt
import itertools
import re
from collections.abc import Iterable

import numpy as np

from ..._data.schema import Category, DerivedFeature, Schema
from ..calendar import CALENDAR_STEPS, CalendarStep
from ..levels import TRUE_TEXTS, LevelKind, Levels
from ..parts import LoweredModel
from .dialects import PortableDialect, Steps
from .literals import format_addend, format_exact, format_timestamp
from .query import Query, format_case

# Names of the query's internal columns, which feature columns must not shadow.
_RESERVED = re.compile(
    r"(?i)(score|term|passthrough|shapley|reason|odds|quantile)(_\d+)+|(time|zone)_\d+"
    r"|max_(score|shapley)(_\d+)*|odds_sum|predicted_output"
)
_MAX_ALIAS_BYTES = 50  # PostgreSQL truncates a name to 63
_MAX_DOUBLE = "1.797693134862315e308"  # rounded down, so that no parser overflows
_OPERATORS = {"sum": "+", "difference": "-"}


class InputFormatter:
    """Formats the steps that give each feature one type, with NULL for a missing value.

    `columns` has each feature's quoted column name.
    """

    def __init__(
        self, schema: Schema, lowered_model: LoweredModel, dialect: PortableDialect
    ) -> None:
        self._schema = schema
        self._lowered_model = lowered_model
        self._dialect = dialect
        self.columns: dict[int, str] = {}
        used_names = set()
        for feature in (*lowered_model.inputs, *lowered_model.derived):
            name = schema.get_name(feature)
            if feature in schema.code_features.values():
                name += " code"
            name = name.encode()[:_MAX_ALIAS_BYTES].decode(errors="ignore")
            stem = name = dialect.sanitize_alias(name).rstrip()
            suffixes = itertools.count(2)
            while not name or name.casefold() in used_names or _RESERVED.fullmatch(name):
                name = f"{stem}_v{next(suffixes)}"
            used_names.add(name.casefold())
            self.columns[feature] = dialect.quote_identifier(name)
        self._category_literals = {
            feature: self._format_levels(feature, levels)
            for feature, levels in lowered_model.levels.items()
        }

    def add_steps(self, query: Query, passthrough_columns: dict[str, str]) -> None:
        """Add the steps, the first of which also selects `passthrough_columns`."""
        inputs = self._lowered_model.inputs
        derived = self._lowered_model.derived
        _add_merged_steps(query, "inputs", [[passthrough_columns], *map(self._read_input, inputs)])
        query.drop_columns(f"{prefix}_{index}" for index in inputs for prefix in ("time", "zone"))
        # One step, so that "code" features see the numbers that become NULL.
        columns = {
            self.columns[feature]: self._format_code(feature)
            for feature in derived
            if derived[feature].kind == "code"
        }
        for feature in inputs:
            if numbers := self._schema.missing_values.get(feature):
                name = self.columns[feature]
                literals = ", ".join(map(format_exact, numbers))
                columns[name] = f"CASE WHEN {name} NOT IN ({literals}) THEN {name} END"
        query.add_step("missing", columns)
        chains = (
            [{self.columns[feature]: value} for value in self._format_derived(feature, definition)]
            for feature, definition in derived.items()
            if definition.kind != "code"
        )
        _add_merged_steps(query, "derived", chains)

    def format_membership(self, feature: int, codes: list[int], operator: str = "IN") -> str:
        """Return a predicate: the categorical `feature` has one of the category `codes`."""
        literals = ", ".join(map(self._category_literals[feature].__getitem__, codes))
        return f"{self.columns[feature]} {operator} ({literals})"

    def _get_level_kind(self, feature: int) -> LevelKind:
        if sorted(map(str, self._schema.categories[feature][:3])) == ["0", "1"]:
            return "boolean"  # the column may be a BOOLEAN
        return self._lowered_model.levels[feature].kind

    def _read_input(self, feature: int) -> Steps:
        """Return the steps that convert the input column of `feature`."""
        dialect = self._dialect
        schema = self._schema
        name = self.columns[feature]
        column = f"source.{dialect.format_source_name(schema.get_name(feature))}"
        is_categorical = feature in self._lowered_model.levels
        kind = self._get_level_kind(feature) if is_categorical else schema.get_kind(feature)
        if kind == "boolean":
            missing_words = None if is_categorical else list(schema.notation.missing)
            return dialect.read_boolean(column, name, missing_words)
        if kind == "date":
            return dialect.read_timestamp(column, name, f"time_{feature}", f"zone_{feature}")
        if kind == "text":
            return [{name: dialect.read_category(column)}, *self._merge_spellings(feature)]
        return [{name: dialect.read_number(column)}]

    def _merge_spellings(self, feature: int) -> Steps:
        """Return the step that replaces a category's other spellings, if it has any."""
        name = self.columns[feature]
        levels = self._lowered_model.levels[feature]
        aliases = {
            text: str(levels.values[index])
            for text, index in levels.index_by_text.items()
            if text != str(levels.values[index])
        }
        if not aliases:
            return []
        has_only_integers = aliases == {f"{value}.0": str(value) for value in levels.values}
        if has_only_integers and not any("." in str(key) for key in self._schema.codes[feature]):
            # A float or decimal column prints 7 as 7.0 or 7.00. Every RTRIM can remove spaces.
            trimmed = f"RTRIM(REPLACE({name}, '0', ' '))"
            has_zero_fraction = f"{trimmed} LIKE '%.' AND {name} NOT LIKE '%.%.%'"
            integer = f"REPLACE(REPLACE({trimmed}, ' ', '0'), '.', '')"
            return [{name: format_case([(has_zero_fraction, integer)], name)}]
        branches = (
            (self._dialect.quote_string(alias), self._dialect.quote_string(category))
            for alias, category in aliases.items()
        )
        return [{name: format_case(branches, name, operand=name)}]

    def _format_code(self, feature: int) -> str:
        """A "code" feature's categories are numbers, so it is a copy of its input."""
        return self.columns[self._schema.get_inputs(feature)[0]]

    def _format_derived(self, feature: int, derived: DerivedFeature) -> list[str]:
        """Return the expression of `feature` in each of consecutive steps."""
        if derived.kind == "calendar":
            return self._format_calendar(feature, derived)
        if derived.kind == "cross":
            # The second step makes the label compare exactly, whatever the session's collation.
            exact_label = self._dialect.read_category(self.columns[feature])
            return [self._format_cross(feature, derived), exact_label]
        # The guards exclude results that are not finite, for which most databases raise an error.
        left, right = (self.columns[index] for index in derived.inputs)
        if derived.kind == "ratio":
            scale = f"CASE WHEN ABS({right}) > 1 THEN 1 ELSE ABS({right}) END"
            is_finite = f"ABS({left}) < {scale} * {_MAX_DOUBLE}"
            return [f"CASE WHEN {is_finite} THEN {left} / NULLIF({right}, 0) END"]
        operator = _OPERATORS[derived.kind]
        is_finite = f"ABS({left} / 2 {operator} {right} / 2) < {_MAX_DOUBLE} / 2"
        return [f"CASE WHEN {is_finite} THEN {left} {operator} {right} END"]

    def _format_calendar(self, feature: int, derived: DerivedFeature) -> list[str]:
        name = self.columns[feature]
        steps, first_value = CALENDAR_STEPS[derived.part]
        seconds = _add_constant(self.columns[derived.inputs[0]], derived.utc_offset)
        values = [f"FLOOR({seconds})", *[name] * (len(steps) - 1)]
        expressions = list(map(_format_calendar_step, values, steps))
        last = _add_constant(expressions[-1], first_value)
        if derived.part == "day_of_week":
            names = map(self._dialect.quote_string, map(str, self._schema.categories[feature]))
            return [*expressions[:-1], format_case(enumerate(names), "NULL", operand=last)]
        return [*expressions[:-1], self._dialect.cast_to_double(last)]

    def _format_cross(self, feature: int, derived: DerivedFeature) -> str:
        branches = []
        for code, label in self._category_literals[feature].items():
            predicates = (
                self.format_membership(index, [input_code])
                for index, input_code in zip(derived.inputs, derived.values[code], strict=True)
            )
            branches.append((" AND ".join(predicates), label))
        return format_case(branches, self._dialect.cast_to_text("NULL"))

    def _format_levels(self, feature: int, levels: Levels) -> dict[int, str]:
        """Return the SQL literals of each category for an IN list, by category code."""
        derived = self._schema.get_derived(feature)
        codes = levels.codes.tolist()
        if derived is not None and derived.kind == "code":
            return {code: format_exact(derived.values[code]) for code in codes}
        kind = self._get_level_kind(feature)
        literals = [self._format_category(kind, value) for value in levels.values]
        if kind == "number":
            for value, index in levels.build_index_by_number().items():
                if value != levels.values[index] and str(np.float32(value)) == repr(value):
                    # A float32 category in a REAL column is read as this shorter decimal.
                    literals[index] += f", {format_exact(value)}"
        return dict(zip(codes, literals, strict=True))

    def _format_category(self, kind: LevelKind, value: Category) -> str:
        if kind == "boolean":
            return str(int(str(value).lower() in TRUE_TEXTS))
        if kind == "date":
            timestamp = dt.datetime.fromisoformat(str(value))
            return format_timestamp((timestamp - dt.datetime(1970, 1, 1)).total_seconds())
        if kind == "number":
            return format_exact(float(value))
        return self._dialect.quote_string(str(value))


def _add_merged_steps(query: Query, title: str, chains: Iterable[Steps]) -> None:
    """Add independent chains of steps side by side."""
    for steps in itertools.zip_longest(*chains, fillvalue={}):
        query.add_step(title, {name: value for step in steps for name, value in step.items()})


def _add_constant(expression: str, constant: int) -> str:
    return f"{expression} {format_addend(str(constant))}" if constant else expression


def _format_calendar_step(value: str, step: CalendarStep) -> str:
    """Format `step` with FLOOR, since % and integer division differ between databases."""
    if step.multiplier != 1:
        value = f"{step.multiplier} * {value}"
    value = f"({_add_constant(value, step.addend)})"
    if step.modulus is not None:
        value = f"({value} - {step.modulus} * FLOOR({value} / {step.modulus}))"
    return value if step.divisor == 1 else f"FLOOR({value} / {step.divisor})"
