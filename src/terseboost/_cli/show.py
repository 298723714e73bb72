"""The `show`, `scorecard` and `export` commands. Only evidence imports scikit-learn."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._estimators.output_formats import is_workbook_export
from .._export.formats import export_model as export_to_file
from .._export.formats import render_export, resolve_export_format
from .._export.options import ExportOptions
from .._inspection import term_formatting
from .._inspection.effect import Effect
from .._inspection.effect_tables import build_effect_tables
from .._inspection.effects import EffectList, build_effects, get_effects
from .._inspection.layout import Block
from .._inspection.rating_tables import write_rating_tables
from .._inspection.scorecard import Scorecard
from .._inspection.summary import (
    DEFAULT_TOP_TERMS,
    build_introduction,
    describe_effects,
    list_terms,
    summarize_model,
)
from .._model.model import Model
from .._model.reader import read_model
from .console import check_output_path, print_blocks, print_diagnostic, print_json
from .labelled_file import LabelledFile
from .positive_class import describe_positive_class, print_positive_class


def _read_effects(
    model_path: Path, model: Model, file: LabelledFile, split_ranges: bool = True
) -> EffectList:
    """Return the model's effects, with the evidence of `file`."""
    from .._estimators.loading import load  # imports scikit-learn

    data = file.read(model)
    return get_effects(
        load(model_path),
        data.X,
        data.y,
        data.weights,
        keep_training_reference=True,
        split_ranges=split_ranges,
    )


def _build_effect_records(effects: Sequence[Effect]) -> list[dict[str, Any]]:
    return [
        {
            "features": effect.features,
            "variance_share": effect.variance_share,
            "information_value": effect.information_value,
            "records": effect.records,
        }
        for effect in effects
    ]


def run_show(
    model_path: Path, file: LabelledFile, top: int | None, by_term: bool, as_json: bool
) -> None:
    """Print a saved model's `top` strongest effects or terms; 0 means all."""
    model, estimator_record = read_model(model_path)
    file.check_options()
    if by_term and file.path is not None:
        raise ValueError(f"--terms has no use for the rows of {file.path}. Remove one of the two.")
    effects = None if file.path is None else _read_effects(model_path, model, file)
    if as_json:
        result = {
            "estimator": estimator_record.get("class"),
            **describe_positive_class(model),
            "size": model.size._asdict(),
            "edits": model.edits,
            "intercept": model.intercept.tolist(),
            "terms": term_formatting.build_term_records(model)[: top or None],
        }
        if effects is not None:
            result["effects"] = _build_effect_records(effects[: top or None])
        print_json(result)
    elif effects is not None:
        shown = effects[: DEFAULT_TOP_TERMS if top is None else top or None]
        blocks: list[Block] = [" ".join(build_introduction(model, effects))]
        if effects:
            blocks.append(" ".join(describe_effects(effects, len(shown))))
        for effect in shown:
            blocks += build_effect_tables(effect, is_complete=top == 0, is_detailed=True)
        print_blocks(blocks)
    else:
        describe_model = list_terms if by_term else summarize_model
        document = describe_model(model) if top is None else describe_model(model, top or None)
        print_blocks(document.blocks)


def run_scorecard(
    model_path: Path,
    output_path: Path | None,
    scale: dict[str, Any],
    export_options: dict[str, Any],
    as_json: bool,
) -> None:
    """Print a saved model's scorecard, or export it. `scale` has the arguments of `Scorecard`."""
    check_output_path(output_path, [model_path])
    model, _ = read_model(model_path)
    scorecard = Scorecard(model, **scale)
    if output_path is not None:
        scorecard.export(output_path, **export_options)
        print_diagnostic(f"Wrote {output_path}")
    if as_json:
        result = {"rounding_error": scorecard.rounding_error, "records": scorecard.records}
        if model.baseline_hazard is not None:
            result["risk_records"] = scorecard.risk_records
        print_json(result)
    elif output_path is None:
        print_blocks(scorecard.blocks)


def run_export(
    model_path: Path,
    file: LabelledFile,
    format_name: str | None,
    output_path: Path | None,
    export_options: dict[str, Any],
) -> None:
    """Export a saved model to `output_path`, or to standard output if that is None."""
    check_output_path(output_path, [model_path, file.path])
    file.check_options()
    options = ExportOptions(**export_options)
    if is_workbook_export(output_path, format_name, options):
        _export_workbook(model_path, file, output_path)
        return
    if file.path is not None:
        raise ValueError(f"Only an xlsx export uses the rows of {file.path}. Remove that argument.")
    format_name = resolve_export_format(output_path, format_name)
    if format_name == "onnx" and output_path is None and sys.stdout.isatty():
        raise ValueError("ONNX is a binary format. Pass --output FILE.")
    model, _ = read_model(model_path)
    if options.reasons or model.outputs.threshold is not None:
        print_positive_class(model)
    if output_path is None:
        sys.stdout.buffer.write(render_export(model, format_name, options))
    else:
        export_to_file(model, output_path, format_name, options)
        print_diagnostic(f"Wrote {output_path}")


def _export_workbook(model_path: Path, file: LabelledFile, output_path: Path | None) -> None:
    if output_path is None:
        raise ValueError("xlsx is a binary format. Pass --output FILE.")
    model, _ = read_model(model_path)
    if file.path is None:
        effects = build_effects(model)
    else:
        effects = _read_effects(model_path, model, file, split_ranges=False)
    write_rating_tables(output_path, effects)
    print_diagnostic(f"Wrote {output_path}")
