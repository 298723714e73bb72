"""Detection of totals rows, from sums that chance would not give."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import numerals
from .cells import is_number, is_text, match_regex, normalize_text

TOTALS_WORDS = (
    "(sub-?)?totals?|sum|(zwischen|gesamt)?summe|(gesamt)?ergebnis|(ins)?gesamt|totaal|totale|"
    "totalt|somme|suma|soma|razem|итого|всего|合计|总计|合計|総計"
)
TOTALS_LABEL = rf"(?i)^\W*(.* )?({TOTALS_WORDS})( .*|\W*)$|^\W*(average|mean|overall|all)\W*$"
_MAX_ROWS = 50_000  # in longer tables, only a last row with the grand totals is detected
_MAX_COLUMNS = 40
_MIN_BITS = 9  # of evidence for a labelled row: it grows with each sum's size and term count
_SUM_RTOL = 2e-3  # allows for totals of rounded values


def _to_matrix(rows: pa.Table, decimal: str | None) -> np.ndarray:
    """Return an (n_rows, n_columns) array, with 0 for non-numeric and extreme values."""
    columns = []
    for column in rows.columns:
        numbers = column if is_number(column) else None
        if numbers is None:
            text = column.cast(pa.string())
            numbers = numerals.try_cast_numbers(text, decimal)
        if numbers is None:
            encoded = text.dictionary_encode().combine_chunks()
            distinct = numerals.split_unit(normalize_text(encoded.dictionary))[0]
            numbers = numerals.parse_numerals(distinct).to_floats(decimal).take(encoded.indices)
        columns.append(np.asarray(numbers, float))
    matrix = np.column_stack(columns)
    return np.where(np.abs(matrix) < 1e100, matrix, 0)


def _is_close(row: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (row != 0) & np.isclose(row, other, rtol=_SUM_RTOL, atol=0)


def _is_sum_row(row: np.ndarray, parts: np.ndarray, has_label: bool) -> bool:
    """Return whether `row` holds the column sums of `parts`. A label lowers the evidence needed."""
    n_terms = np.count_nonzero(parts, axis=0)
    is_sum = _is_close(row, parts.sum(axis=0)) & (n_terms >= (2 if has_label else 5))
    if not has_label:
        return is_sum.sum() >= max(1 if len(parts) >= 10 else 2, np.count_nonzero(row) / 2)
    # Small counts match by chance. Columns such as years and rates are not additive.
    is_extreme = np.abs(row) > np.abs(parts).max(axis=0, initial=0)
    is_significant = (np.log2(np.abs(row[is_sum]) + 1) + n_terms[is_sum] - 1).sum() >= _MIN_BITS
    return bool(is_significant and is_sum.sum() >= (is_sum | is_extreme).sum() / 2)


def _find_subtotals(numbers: np.ndarray) -> np.ndarray:
    """Return the rows that sum the rows just above them, if such groups fill most of the table."""
    votes = np.zeros(len(numbers), int)
    for values in np.abs(numbers.T):
        cumulative = np.concatenate([[0], np.cumsum(values)])
        expected = cumulative[:-1] - values  # the cumulative sum at the start of a row's group
        starts = np.searchsorted(cumulative, expected - 1e-7 * values).clip(max=len(values) - 1)
        is_sum = (values > 0) & (np.abs(cumulative[starts] - expected) <= 1e-7 * values)
        n_terms = np.concatenate([[0], np.cumsum(values > 0)])
        totals = np.flatnonzero(is_sum & (n_terms[:-1] - n_terms[starts] >= 2))
        # Each group must start where the previous one ends. Cycles such as 1, 2, 3 do so too.
        chained = totals[np.isin(starts[totals] - 1, [-1, *totals])]
        n_covered = (chained + 1 - starts[chained]).sum()
        if n_covered >= 0.6 * len(values) and len(np.unique(values[chained])) >= 2:
            votes[totals] += 1
    is_total = (votes > 0) & (votes >= np.count_nonzero(numbers, axis=1) / 3)
    return np.flatnonzero(is_total & (votes.sum() >= 4))


def match_totals_labels(rows: pa.Table) -> np.ndarray:
    """Return a mask of the rows with a word such as "Total" in their first text cells."""
    texts = list(filter(is_text, rows.columns))
    has_label = np.zeros(len(rows), bool)
    for column in [*texts[:3], pc.coalesce(*texts)] if texts else ():
        has_label |= match_regex(column, TOTALS_LABEL).fill_null(False).to_numpy()
    return has_label


def _find_labelled_totals(numbers: np.ndarray, labelled: np.ndarray) -> list[int]:
    """Return those of the `labelled` rows that sum an adjacent group, or summarize all rows."""
    bounds = [-1, *labelled, len(numbers)]
    totals = []
    copies = []  # the subtotals of groups of one row
    for previous, index, following in zip(bounds, labelled, bounds[2:], strict=False):
        groups = numbers[previous + 1 : index], numbers[index + 1 : following]
        if any(_is_sum_row(numbers[index], group, has_label=True) for group in groups):
            totals.append(index)
        elif any(np.array_equal(group, numbers[[index]]) for group in groups):
            copies.append(index)
    # If "Total" is a frequent category, a few of its rows match by coincidence.
    totals = totals + copies if len(totals) > max(1, len(labelled) / 2) - 1 else []
    data = np.delete(numbers, labelled, axis=0)
    for index in {labelled[0], *labelled[-5:]} if len(data) else ():
        is_mean = _is_close(numbers[index], data.mean(axis=0)) & (np.ptp(data, axis=0) > 0)
        is_mean_row = is_mean.sum() > max(1, np.count_nonzero(numbers[index]) / 2)
        if is_mean_row or _is_sum_row(numbers[index], data, has_label=True):
            totals.append(index)
    return totals


def find_totals(rows: pa.Table, decimal: str | None, needs_label: bool) -> np.ndarray:
    """Return the indices of the totals and subtotals among all `rows` of a file."""
    if len(rows) > _MAX_ROWS:
        tail = np.abs(_to_matrix(rows[-1000:], decimal))
        columns = np.flatnonzero(tail[-1] > tail[:-1].sum(axis=0)).tolist()
        is_extreme = not needs_label and len(columns) >= np.count_nonzero(tail[-1]) / 2
        if not (columns and (is_extreme or match_totals_labels(rows[-1:])[0])):
            return np.zeros(0, int)  # nearly always, which avoids converting all rows
        numbers = _to_matrix(rows.select(columns), decimal)
        is_total = _is_sum_row(numbers[-1], numbers[:-1], has_label=False)
        return np.flatnonzero([is_total]) + len(rows) - 1
    labelled = np.flatnonzero(match_totals_labels(rows))
    if len(rows) < 3 or (needs_label and not len(labelled)):
        return np.zeros(0, int)
    numbers = _to_matrix(rows.select(range(min(rows.num_columns, _MAX_COLUMNS))), decimal)
    kept = np.arange(len(rows))
    if len(labelled):
        kept = np.delete(kept, _find_labelled_totals(numbers, labelled))
    # Totals follow or precede their parts, and may be nested.
    for _ in range(0 if needs_label else 4):
        kept = np.delete(kept, _find_subtotals(numbers[kept]))
        if len(kept) and _is_sum_row(numbers[kept[-1]], numbers[kept[:-1]], has_label=False):
            kept = kept[:-1]
        kept = kept[::-1]
    return np.setdiff1d(np.arange(len(rows)), kept)
