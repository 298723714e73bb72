"""Model inspection: term descriptions, explanations, metrics, plots and the report."""
