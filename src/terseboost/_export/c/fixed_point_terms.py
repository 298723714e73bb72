"""Rendering the tables of a fixed-point model, and the loops that sum its terms.

Terms are grouped by shape. The common shapes have loops of their own, with no tests of flags.
"""

import itertools
import textwrap
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from . import fixed_point_term_templates as templates
from .layout import FeatureLayout
from .literals import define_array, format_initializer, format_int32, select_integer_type
from .quantization import MAX_SHORT_WEIGHT, FixedFactor, FixedModel, FixedTerm, has_short_bounds

_MAX_UNROLLED_OUTPUTS = 10
_MIN_TERMS_TO_INLINE = 20  # below this, copies of add_weights would outweigh the tables
_NEGATED = 1
_CATEGORY_FLAGS = {"CATEGORY_SET": 2, "CATEGORY_TABLE": 4}
_GROUPS_WITH_FACTOR_ARRAY = ("product", "xor")


def _select_group(term: FixedTerm) -> str:
    if all(factor.table is None for factor in term.factors):
        if len(term.factors) == 1:
            return "falling" if term.factors[0].is_negated else "rising"
        if len(term.factors) == 2 and term.is_xor:
            return "pair"
    return "xor" if term.is_xor and len(term.factors) > 1 else "product"


class TermRenderer:
    """Renders `sum_terms` and its tables. `fill` substitutes the names in a template."""

    def __init__(
        self,
        model: FixedModel,
        layout: FeatureLayout,
        is_multiclass: bool,
        fill: Callable[..., str],
    ) -> None:
        self._model = model
        self._layout = layout
        self._is_multiclass = is_multiclass
        self._fill = fill
        self._n_outputs = len(model.bases)
        self._one = 2**model.value_bits
        self._weight_type = "uint16_t" if model.has_short_weights else "uint32_t"
        self._weight_bias = ""
        if model.has_short_weights:
            self._weight_bias = fill(" - (sums[${P}N_OUTPUTS] << 15)")
        self._factors = [factor for term in model.terms for factor in term.factors]
        self._groups = {
            group: terms
            for group in templates.TERM_GROUPS
            if (terms := [term for term in model.terms if _select_group(term) == group])
        }
        self._category_tables: dict[str, list[int]] = {}
        self._field_types = self._select_field_types()

    def _select_field_types(self) -> dict[str, str]:
        """Return the type of each field that some factor needs, ordered to avoid padding."""
        factors = self._factors
        bound_type = "uint16_t" if has_short_bounds(factors) else "int32_t"
        table_sizes = [len(factor.table) for factor in factors if factor.table is not None]
        types = {"slope": "uint32_t", "start": bound_type, "end": bound_type, "missing": "uint16_t"}
        if any(factor.bias for factor in factors):
            types["bias"] = "uint32_t"
        if table_sizes:
            types["table_offset"] = select_integer_type(sum(table_sizes))
            types["category_count"] = select_integer_type(max(table_sizes))
        types["byte_offset"] = select_integer_type(
            4 * max(self._layout.indices.values(), default=0)
        )
        types["flags"] = "uint8_t"
        if any(factor.shift for factor in factors):
            types["shift"] = "uint8_t"
        return dict(sorted(types.items(), key=lambda field: -int(field[1].strip("uint_"))))

    def _encode_factor(self, factor: FixedFactor) -> str:
        """Return the initializer of `factor`, and append its values to a category table."""
        fields: dict[str, Any] = factor._asdict() | {
            "start": format_int32(factor.start),
            "end": format_int32(factor.end),
            "byte_offset": 4 * self._layout.indices[factor.feature],
            "flags": _NEGATED if factor.is_negated else 0,
            "table_offset": 0,
            "category_count": 0,
        }
        if factor.table is not None:
            kind = "CATEGORY_TABLE"
            values = factor.table
            if np.isin(values, (0, self._one)).all():
                kind = "CATEGORY_SET"
                values = np.packbits(values > 0, bitorder="little")
            table = self._category_tables.setdefault(kind, [])
            fields["flags"] |= _CATEGORY_FLAGS[kind]
            fields["table_offset"] = len(table)
            fields["category_count"] = len(factor.table)
            table += values.tolist()
        return format_initializer(fields[name] for name in self._field_types)

    def _to_columns(self, values: np.ndarray) -> np.ndarray:
        """Convert values by output to values by column (see `templates.MULTICLASS_NOTE`)."""
        if self._is_multiclass:
            return np.append(values[1:] - values[0], values[0])
        return values

    def _encode_term(self, group: str, term: FixedTerm, factor_fields: list[str]) -> str:
        weights = self._to_columns(term.weights)
        fields: list[Any] = [*factor_fields]
        if group == "pair":
            # Negating one factor turns the value v into 1 - v, which is -(v - 1).
            is_negated = term.factors[0].is_negated != term.factors[1].is_negated
            fields.append(self._one if is_negated else 0)
            weights = -weights if is_negated else weights
        if self._model.has_short_weights:
            weights = weights + MAX_SHORT_WEIGHT + 1
        return format_initializer([*fields, format_initializer(weights % 2**32)])

    def _render_category_branch(self, group: str) -> str:
        terms = self._groups[group]
        if all(factor.table is None for term in terms for factor in term.factors):
            return ""
        return self._fill(templates.CATEGORY_BRANCHES[group])

    def _render_group(self, group: str) -> tuple[list[str], str]:
        """Return the definitions of a group of terms, and its loop."""
        terms = self._groups[group]
        description, fields, body = templates.TERM_GROUPS[group]
        definitions = [
            self._fill(
                templates.TERM_STRUCT,
                description=description,
                group=group,
                fields=self._fill(fields),
                weight_type=self._weight_type,
            )
        ]
        factor_fields = [list(map(self._encode_factor, term.factors)) for term in terms]
        if group in _GROUPS_WITH_FACTOR_ARRAY:
            name = self._fill("${p}${group}_factors", group=group)
            declaration = self._fill("static const struct ${p}factor $name", name=name)
            definitions.append(define_array(declaration, itertools.chain(*factor_fields)))
            offsets = itertools.accumulate(map(len, factor_fields), initial=0)
            factor_fields = [
                [f"{name} + {start}", f"{name} + {stop - 1}"]
                for start, stop in itertools.pairwise(offsets)
            ]
        declaration = self._fill("static const struct ${p}${g}_term ${p}${g}_terms", g=group)
        rows = map(partial(self._encode_term, group), terms, factor_fields)
        definitions.append(define_array(declaration, rows))
        body = self._fill(body, category_branch=self._render_category_branch(group))
        return definitions, self._fill(
            templates.TERM_LOOP, group=group, body=body, count=len(terms)
        )

    def _repeat(self, template: str, count: int) -> str:
        """Return `template` for each $k below `count`. Unrolled, it keeps sums in registers."""
        fill = partial(self._fill, template, weight_bias=self._weight_bias)
        if self._n_outputs <= _MAX_UNROLLED_OUTPUTS:
            lines = [fill(k=k, next_k=k + 1) for k in range(count)]
        else:
            body = fill(k="k", next_k="k + 1")
            lines = [f"for (int k = 0; k < {count}; k++) {{", textwrap.indent(body, "    "), "}"]
        return _indent_lines(lines)

    def _render_category_functions(self) -> list[str]:
        sections = []
        cases = ""
        for kind, values in self._category_tables.items():
            declaration, expression = map(self._fill, templates.CATEGORY_TABLES[kind])
            sections.append(define_array(declaration, map(str, values)))
            cases += self._fill(templates.CATEGORY_CASE, flag=kind, expression=expression)
        if cases:
            sections.append(self._fill(templates.EVALUATE_CATEGORY, cases=cases))
        return sections

    def _render_add_weights(self) -> str:
        last = self._n_outputs - 1
        addition = "sums[$k] += ${p}multiply(value, TERSEBOOST_READ(weights[$k]));"
        statements = self._repeat(addition, last)
        statements += f"    if (n_columns > {last}) {self._fill(addition, k=last)}\n"
        if self._model.has_short_weights:
            statements = self._fill("    sums[${P}N_OUTPUTS] += value;\n") + statements
        is_inlined = len(self._model.terms) >= _MIN_TERMS_TO_INLINE or self._n_outputs <= 2
        return self._fill(
            templates.ADD_WEIGHTS,
            storage="TERSEBOOST_INLINE" if is_inlined else "static",
            weight_type=self._weight_type,
            statements=statements,
        )

    def render_sum_terms(self, feature_buffer: str) -> list[str]:
        """Return the tables, `sum_terms` and the functions that it calls."""
        model = self._model
        sections = []
        loops = {}
        for group in self._groups:
            definitions, loops[group] = self._render_group(group)
            sections += definitions
        if loops:
            factor_struct = self._fill(
                templates.FACTOR,
                value_bits=model.value_bits,
                fields="\n".join(f"    {kind} {name};" for name, kind in self._field_types.items()),
                shift=" >> TERSEBOOST_READ(f->shift)" if "shift" in self._field_types else "",
                bias="\n        - TERSEBOOST_READ(f->bias)" if "bias" in self._field_types else "",
            )
            functions = self._render_category_functions()
            if "pair" in loops or "xor" in loops:
                functions.append(self._fill(templates.XOR_FUNCTIONS))
            if "product" in loops:
                branch = self._render_category_branch("product")
                functions.append(self._fill(templates.PRODUCT_FUNCTIONS, category_branch=branch))
            functions.append(self._render_add_weights())
            sections = [factor_struct, *sections, *functions]
        # Without a shift, the sum can start from the base and be the score itself.
        initial_sums = self._to_columns(np.where(model.shifts, 0, model.bases) - model.minima)
        notes = templates.SHORT_WEIGHT_NOTE if model.has_short_weights else ""
        notes += templates.MULTICLASS_NOTE if self._is_multiclass else ""
        sum_terms = self._fill(
            templates.SUM_TERMS,
            notes=notes,
            feature_buffer=feature_buffer,
            initialization=_indent_lines(
                f"sums[{k}] = {value % 2**32}u;" for k, value in enumerate([*initial_sums, 0])
            ),
            loops="".join(loops.values()) or "    (void)x;\n    (void)n_columns;\n",
        )
        return [*sections, sum_terms]

    def render_score_statements(self) -> str:
        """Return the statements that convert `sums` to `scores`."""
        last = self._n_outputs - 1
        if self._is_multiclass:
            first = f"    scores[0] = (int32_t)(sums[{last}]{self._weight_bias});\n"
            addition = "scores[$next_k] = scores[0] + (int32_t)(sums[$k]$weight_bias);"
            return first + self._repeat(addition, last)
        lines = []
        for k, (shift, base) in enumerate(zip(self._model.shifts, self._model.bases, strict=True)):
            value = f"(sums[{k}]{self._weight_bias})"
            if shift:
                lines.append(f"scores[{k}] = (int32_t)({value} >> {shift}) + {base};")
            else:
                lines.append(f"scores[{k}] = (int32_t){value};")
        return _indent_lines(lines)

    def render_argmax_statements(self) -> str:
        return self._repeat(templates.UPDATE_BEST, self._n_outputs - 1)


def _indent_lines(lines: Iterable[str]) -> str:
    return "".join(textwrap.indent(line, "    ") + "\n" for line in lines)
