"""The format that an output file's suffix implies."""

from pathlib import Path

from .._export.options import ExportOptions
from .._files import PathLike

_KNOWN_FORMATS = {
    *("arff", "csv", "feather", "parquet", "tsv", "xls", "xlsx"),
    *("doc", "docx", "html", "jpeg", "jpg", "md", "pdf", "png", "pptx", "svg"),
    *("c", "joblib", "json", "onnx", "pickle", "pkl", "pmml", "py", "sql", "xml", "yaml"),
    *("bz2", "gz", "xz", "zip", "zst"),
}


def is_workbook_export(path: PathLike | None, to: str | None, options: ExportOptions) -> bool:
    """Return whether an export is of rating tables, which take none of the `options`."""
    if to != "xlsx" and (to is not None or Path(path or "").suffix.lower() != ".xlsx"):
        return False
    defaults = ExportOptions()._asdict()
    for name, value in options._asdict().items():
        if value != defaults[name] and (value or defaults[name]):
            raise ValueError(f"{name}={value!r} has no effect on an xlsx export. Remove it.")
    return True


def check_output_suffix(path: PathLike, format_name: str) -> None:
    """Raise ValueError if the suffix of `path` is that of a well-known other format."""
    suffix = Path(path).suffix
    if suffix[1:].lower() in _KNOWN_FORMATS - {format_name}:
        raise ValueError(
            f"Cannot write {path}: the output is {format_name.upper()}, but the suffix {suffix} "
            f"names another format. Use the suffix .{format_name}."
        )
