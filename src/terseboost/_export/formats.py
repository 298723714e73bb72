"""Choosing the format and writing the files."""

import warnings
from pathlib import Path

from .._data.columns import is_numeral
from .._files import PathLike, open_atomic
from .._model.model import Model
from .c.source import render_c_header, to_c
from .c.templates import HEADER_MARK
from .onnx import to_onnx
from .options import ExportOptions, check_options
from .python import to_python
from .sql.select import to_sql

_FORMAT_BY_SUFFIX = {".c": "c", ".sql": "sql", ".onnx": "onnx", ".py": "python"}


def resolve_export_format(path: PathLike | None, to: str | None) -> str:
    """Return the format `to` or, if it is None, the format implied by the suffix of `path`."""
    format_name = to or _FORMAT_BY_SUFFIX.get(Path(path or "").suffix.lower())
    if format_name not in _FORMAT_BY_SUFFIX.values():
        raise ValueError(
            "The export format must be c, sql, onnx, python or xlsx. Specify one, or use the "
            "suffix .c, .sql, .onnx, .py or .xlsx."
        )
    return str(format_name)


def render_export(model: Model, to: str, options: ExportOptions) -> bytes:
    """Validate `options` and return the content of the export in the format `to`."""
    check_options(options, to, model)
    # Markers that are numbers are in `Schema.missing_values`, which every export applies.
    numbers = set().union(*model.schema.missing_values.values())
    markers = [
        marker
        for marker in model.schema.notation.missing
        if not (is_numeral(marker) and float(marker) in numbers)
    ]
    if markers:
        warnings.warn(
            f"The training file marked missing values with {', '.join(map(repr, markers))}, which "
            "an export may reject or misread. Replace them with NULL or NaN in its input.",
            stacklevel=4,
        )
    if to == "onnx":
        return to_onnx(model, options)
    return {"c": to_c, "sql": to_sql, "python": to_python}[to](model, options).encode()


def export_model(model: Model, path: PathLike, to: str | None, options: ExportOptions) -> None:
    """Write the export to `path`. A C source file also gets a header file."""
    to = resolve_export_format(path, to)
    content = render_export(model, to, options)
    if to == "c" and Path(path).suffix.lower() in (".c", ".cc", ".cpp"):
        _write_header(model, Path(path).with_suffix(".h"), options)
    with open_atomic(path) as file:
        file.buffer.write(content)


def _write_header(model: Model, path: Path, options: ExportOptions) -> None:
    """Write the C header, unless `path` is a file that terseboost did not generate."""
    if not path.exists() or path.read_bytes().startswith(HEADER_MARK.encode()):
        with open_atomic(path) as file:
            file.write(render_c_header(model, options))
    elif options.prefix is not None:
        raise FileExistsError(
            f"The header would replace {path}, which terseboost did not write. Move that file, or "
            "export under another name."
        )
