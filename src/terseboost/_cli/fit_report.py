"""The report that the `fit` command prints about the fitted model."""

from typing import Any

import numpy as np

from .._data.partitioning import is_dask
from .._inspection.layout import format_count, format_rounded
from .._inspection.metric_formatting import format_metric_lines
from .._io.training_input import TrainingData
from .console import print_diagnostic, print_line

_REPORTED_CONDITION_BUDGETS = 10, 30, 100


def summarize_validation_losses(estimator: Any) -> dict[str, Any] | None:
    """Return the validation losses of a Terse model, of a constant and of other model sizes."""
    if not (hasattr(estimator, "size_curve_") and estimator.early_stopping):
        return None
    sizes = estimator.size_curve_["conditions"]
    metric, losses = _convert_losses_to_metric(estimator)
    if not np.isfinite(losses).all():
        return None

    def find_best_size(budget: int) -> dict[str, Any]:
        index = np.where(sizes <= budget, losses, np.inf).argmin()
        return {
            "max_conditions": budget,
            "conditions": int(sizes[index]),
            "loss": float(losses[index]),
        }

    # Without a size limit the curve ends where the loss stops improving, so it covers any budget.
    max_budget = sizes.max() if estimator.max_terms else estimator.max_conditions or np.inf
    budgets = [budget for budget in _REPORTED_CONDITION_BUDGETS if budget <= max_budget]
    return {
        "metric": metric,
        "loss": float(losses[sizes <= estimator.size_.conditions][-1]),
        "constant": float(losses[0]),
        "by_size": [find_best_size(budget) for budget in budgets],
    }


def _convert_losses_to_metric(estimator: Any) -> tuple[str, np.ndarray]:
    """Return (metric name, values): the losses of `size_curve_` in the units of `evaluate`."""
    losses = estimator.size_curve_["loss"]
    model = estimator.model_
    if model.outputs.task == "multiclass":
        return "log loss", losses
    if estimator.loss == "quantile":
        return "pinball loss", losses
    losses = losses / model.outputs.count  # the curve sums over the outputs
    if model.outputs.task != "regression":
        return "log loss", losses
    if model.link.kind == "log" or model.baseline_hazard is not None:
        return "mean deviance", 2 * losses
    if estimator.loss != "squared":
        return f"{estimator.loss} loss", losses
    if model.outputs.count > 1:
        return "root mean squared error, in standard deviations", np.sqrt(2 * losses)
    return "root mean squared error", np.sqrt(2 * losses) * estimator._target_scale.item()


def print_fit_result(result: dict[str, Any], has_offset: bool) -> None:
    print_line("Fitted {estimator} ({task}) on {rows:,} rows in {seconds:.2f} s".format(**result))
    nouns = "term", "condition", "feature"
    print_line(
        f"Size: {', '.join(format_count(result['size'][f'{noun}s'], noun) for noun in nouns)}"
    )
    if (validation := result.get("validation")) is not None:
        loss = format_rounded(validation["loss"])
        baseline_loss = format_rounded(validation["constant"])
        baseline = "the offset with a constant" if has_offset else "a constant"
        print_line(f"Validated {validation['metric']}: {loss} ({baseline} has {baseline_loss})")
        for point in validation["by_size"]:
            budget = point["max_conditions"]
            print_line(f"  with up to {budget} conditions: {format_rounded(point['loss'])}")
    if "test" in result:
        for line in format_metric_lines(result["test"]):
            print_line(f"Test {line}")


def warn_of_negative_predictions(estimator: Any, training_data: TrainingData) -> None:
    """Suggest a log-link loss if squared loss predicts below 0 for a non-negative target."""
    if getattr(estimator, "loss", None) != "squared" or is_dask(training_data.X):
        return
    targets = (column.to_numpy() for column in training_data.targets.columns)
    non_negative_mask = [not (target < 0).any() for target in targets]
    if not any(non_negative_mask):
        return
    y_pred = estimator.predict(training_data.X).reshape(training_data.n_rows, -1)
    if row_count := int((y_pred[:, non_negative_mask] < 0).any(axis=1).sum()):
        print_diagnostic(
            f"The target is never negative, but the model predicts below 0 for "
            f"{format_count(row_count, 'training row')}. For counts and amounts, "
            "--set loss=poisson, "
            "gamma or tweedie keeps predictions positive."
        )
