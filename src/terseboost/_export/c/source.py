"""Exporting a model as constant arrays and loops, valid as C99 and C++, with no allocation."""

import warnings

from ..._model.model import Model
from ..options import ExportOptions
from .fixed_point import FixedPointRenderer
from .floating_point import FloatingPointRenderer
from .renderer import Renderer


def _make_renderer(model: Model, options: ExportOptions) -> Renderer:
    if options.precision == "int":
        return FixedPointRenderer(model, options)
    return FloatingPointRenderer(model, options)


def render_c_header(model: Model, options: ExportOptions) -> str:
    return _make_renderer(model, options).render_header()


def to_c(model: Model, options: ExportOptions) -> str:
    """Return the C source. It repeats the header, so it compiles without the header file."""
    source = _make_renderer(model, options).render_source()
    kinds = set(map(model.schema.get_kind, model.input_features))
    if options.precision == "int" and model.statistics is None and kinds & {"number", "duration"}:
        warnings.warn(
            "The model does not record which features are whole numbers, so precision='int' "
            "scales them all. Multiply each input by its SCALE_ macro, or fit the model again.",
            stacklevel=6,
        )
    return source
