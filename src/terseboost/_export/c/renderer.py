"""The parts of the C source that all precisions share."""

import math
import re
import unicodedata
from abc import ABC, abstractmethod
from string import Template
from typing import Any, ClassVar

from ..._data.schema import DerivedFeature
from ..._model.model import Model
from ..options import ExportOptions
from ..parts import compute_export_cutoff, describe_outputs, get_python_labels
from . import templates
from .layout import FeatureLayout
from .literals import (
    define_array,
    define_strings,
    format_comment,
    format_initializer,
    select_integer_type,
)


class Renderer(ABC):
    """Renders the C source and header of one model. A subclass supplies the arithmetic."""

    preamble: ClassVar[str]  # includes and macros of the source file
    helpers: ClassVar[dict[str, str]]  # private functions, in addition to `templates.HELPERS`

    def __init__(self, model: Model, options: ExportOptions) -> None:
        self._model = model
        self._options = options
        self._layout = layout = FeatureLayout(model)
        self._prefix = f"{options.prefix}_" if options.prefix else ""
        self._has_categories = any(j < model.schema.n_inputs for j in model.schema.categories)
        self._macro_names = _make_macro_names(
            {j: model.schema.get_name(j) for j in layout.lowered_model.inputs}
        )
        # A subclass adds number, missing, include, description and those of its own templates.
        self._substitutions: dict[str, Any] = {
            "p": self._prefix,
            "P": self._prefix.upper(),
            "n_features": model.schema.n_inputs,
            "n_outputs": model.outputs.count,
            "n_categories": sum(
                len(levels.index_by_text) for levels in layout.input_levels.values()
            ),
            "feature_type": select_integer_type(model.schema.n_features),
            "code_type": select_integer_type(
                max(map(len, layout.schema_codes.values()), default=0)
            ),
        }

    @abstractmethod
    def _format_input(self, feature: int, value: float) -> str:
        """Return the literal that stands for `value` in x[feature]."""

    @abstractmethod
    def _format_score(self, score: float) -> str:
        """Return the literal of a score, which may lie outside the range of the type."""

    @abstractmethod
    def _render_missing_test(self, expression: str) -> str:
        """Return a C condition that holds if `expression` is missing."""

    @abstractmethod
    def _render_arithmetic(self, feature: int, derived: DerivedFeature, inputs: list[str]) -> str:
        """Return the expression of a sum, a difference, a ratio or a calendar part."""

    @abstractmethod
    def _render_terms(self) -> list[str]:
        """Return the tables of the terms, and the private functions that read them."""

    @abstractmethod
    def _render_predictors(self) -> list[str]:
        """Return the definitions of the public prediction functions."""

    def _render_scale_macros(self) -> list[str]:
        return []

    def _fill(self, template: str, **substitutions: Any) -> str:
        return Template(template).substitute(self._substitutions, **substitutions)

    def _render_feature_buffer(self) -> str:
        """Return the statements that point x at the features which the terms read."""
        if not self._layout.has_buffer:
            return ""
        return self._fill(templates.FEATURE_BUFFER, count=len(self._layout.indices))

    def _render_offset_check(self, score: str, statement: str) -> str:
        """Return C that runs `statement` if `score` is missing because the offset is."""
        if self._model.offset_feature is None:
            return ""
        condition = self._render_missing_test(score)
        return f"    if ({condition}) {statement}; /* the offset is missing */\n"

    def _render_binary_class(self) -> str:
        offset_check = self._render_offset_check("score", "return -1")
        return self._fill(templates.BINARY_CLASS, offset_check=offset_check)

    def _render_values(self, exponential: str, value_units: str = "") -> str:
        """Return `predict_values`. `exponential` is the template of the log link."""
        link = self._model.link
        statements = self._fill(exponential) if link.kind == "log" else ""
        if link.kind == "quantile":
            statements = self._fill(templates.QUANTILE_LINK) + "".join(
                self._fill(templates.CLIP, comparison=comparison, bound=self._format_score(bound))
                for comparison, bound in (("<", link.minimum), (">", link.maximum))
                if math.isfinite(bound)
            )
        return self._fill(
            templates.VALUES,
            link=statements,
            value_units=self._fill(value_units),
            offset_check=self._render_offset_check("values[0]", "return"),
        )

    def _render_functions(self) -> list[str]:
        functions = self._render_predictors()
        if self._has_categories:
            functions.append(self._fill(templates.CATEGORY_CODE))
        return functions

    def _render_call(self, function: str, *arguments: Any) -> str:
        return f"{self._prefix}{function}({', '.join(map(str, arguments))})"

    def _render_calendar_part(self, derived: DerivedFeature, *arguments: Any) -> str:
        part = f"{self._prefix}{derived.part}".upper()
        return self._render_call("compute_calendar_part", *arguments, part)

    def _render_input(self, feature: int) -> str:
        """Return the expression of an input, in which `Schema.missing_values` are missing."""
        tests = " || ".join(
            f"x[{feature}] == {self._format_input(feature, number)}"
            for number in self._model.schema.missing_values.get(feature, ())
        )
        if not tests:
            return f"x[{feature}]"
        return f"{tests} ? {self._substitutions['missing']} : x[{feature}]"

    def _render_feature(self, feature: int) -> str:
        derived = self._model.schema.get_derived(feature)
        if derived is None:
            return self._render_input(feature)
        if derived.kind == "code":
            [source] = derived.inputs
            cases = "".join(
                f"x[{source}] == {self._format_input(source, derived.values[code])} ? {index} : "
                for index, code in enumerate(self._layout.schema_codes[feature])
            )
            return f"{cases}{self._substitutions['missing']}"
        inputs = [self._render_input(source) for source in derived.inputs]
        if derived.kind == "cross":
            count = len(self._layout.schema_codes[feature])
            return self._render_call("find_pair", *inputs, f"{self._prefix}pairs_{feature}", count)
        return self._render_arithmetic(feature, derived, inputs)

    def _render_prepare_features(self) -> list[str]:
        if not self._layout.has_buffer:
            return []
        statements = "\n".join(
            f"    features[{index}] = {self._render_feature(feature)};"
            for feature, index in self._layout.indices.items()
        )
        if "x[" not in statements:
            statements += "\n    (void)x;"
        return [self._fill(templates.PREPARE_FEATURES, statements=statements)]

    def _render_pair_arrays(self) -> str:
        lowered = self._layout.lowered_model
        return "\n".join(
            define_array(
                self._fill("static const struct ${p}pair ${p}pairs_$feature", feature=feature),
                map(format_initializer, sorted(lowered.list_cross_pairs(feature))),
                filler="{0, 0}",
            )
            for feature, derived in lowered.derived.items()
            if derived.kind == "cross"
        )

    def _prepend_helpers(self, sections: list[str]) -> list[str]:
        """Prepend the private functions that `sections` call. An unused one causes a warning."""
        for name, template in reversed((templates.HELPERS | self.helpers).items()):
            call = re.compile(rf"\b{self._prefix}{name}\(")
            if any(call.search(section) for section in sections):
                sections = [self._fill(template, pair_arrays=self._render_pair_arrays()), *sections]
        return sections

    def _get_string_arrays(self) -> dict[str, Any]:
        """Return the non-empty public string arrays by C name."""
        arrays = {
            "feature_names": self._model.schema.names,
            "class_labels": get_python_labels(self._model.outputs),
        }
        return {self._prefix + name: values for name, values in arrays.items() if values}

    def _render_category_arrays(self) -> list[str]:
        entries = sorted(  # code points sort as their bytes in UTF-8 do
            (feature, text, code)
            for feature, levels in self._layout.input_levels.items()
            for text, code in levels.index_by_text.items()
        )
        texts = define_strings(f"{self._prefix}category", (text for _, text, _ in entries))
        rows = (
            f"{{{name}, {feature}, {code}}}"
            for name, (feature, _, code) in zip(texts, entries, strict=True)
        )
        declaration = self._fill("static const struct ${p}category ${p}categories")
        return [
            *texts.values(),
            self._fill(templates.CATEGORY),
            define_array(declaration, rows, filler="{0, 0, 0}"),
        ]

    def render_header(self) -> str:
        outputs = self._model.outputs
        macros = [
            f"#define {self._prefix.upper()}FEATURE_{name} {feature}"
            for feature, name in self._macro_names.items()
        ]
        macros += self._render_scale_macros()
        if outputs.task in ("binary", "multilabel"):
            cutoff = self._format_score(compute_export_cutoff(self._model))
            macros.append(self._fill(templates.CUTOFF_MACRO, cutoff=cutoff))
        if outputs.task == "binary":
            macros.append(
                self._fill(templates.POSITIVE_CLASS_MACRO, positive_index=outputs.positive_index)
            )
        declarations = [
            f"extern const char *const TERSEBOOST_STRINGS({name})[];"
            for name in self._get_string_arrays()
        ]
        declarations += [
            function.partition("\n{")[0] + ";" for function in self._render_functions()
        ]
        output_notes = describe_outputs(self._model, self._options.scorecard_classifier)
        return self._fill(
            templates.HEADER,
            notes="".join(f"\n * {format_comment(line)}" for line in output_notes),
            macros="\n".join(macros),
            declarations="\n".join(declarations).strip(),
        )

    def render_source(self) -> str:
        sections = [self.render_header(), templates.FLASH_MACROS, self.preamble]
        for name, values in self._get_string_arrays().items():
            texts = define_strings(name, values)
            declaration = f"const char *const TERSEBOOST_STRINGS({name})"
            sections += [*texts.values(), define_array(declaration, texts), ""]
        if self._has_categories:
            sections += self._render_category_arrays()
        code = [*self._render_prepare_features(), *self._render_terms(), *self._render_functions()]
        return "\n".join([*sections, *self._prepend_helpers(code), ""])


def _make_macro_names(names: dict[int, str]) -> dict[int, str]:
    """Convert `names` to unique identifiers of upper-case letters, digits and underscores."""
    features_by_macro: dict[str, int] = {}
    for feature, name in names.items():
        ascii_name = unicodedata.normalize("NFKD", name.upper()).encode("ascii", "ignore").decode()
        stem = macro = "_".join(re.findall("[A-Z0-9]+", ascii_name)) or "COLUMN"
        suffix = 1
        while macro in features_by_macro:
            suffix += 1
            macro = f"{stem}_{suffix}"
        features_by_macro[macro] = feature
    return {feature: macro for macro, feature in features_by_macro.items()}
