"""The fixed parts of an exported Python file."""

DOCSTRING = '''"""A terseboost model. Call predict, predict_proba or predict_scores with one row.

A row is a dictionary by column name, or a sequence in the order of the columns. None and NaN are
missing. Dates and durations are datetime objects, or seconds (for dates, since 1970 in UTC).
"""'''

FACTOR_FUNCTIONS = """
import datetime
import math

EPOCH = datetime.datetime(1970, 1, 1)


def _evaluate_step(value, threshold, below, above, missing):
    if value is None:
        return missing
    return above if value >= threshold else below


def _evaluate_ramp(value, start, end, below, above, missing):
    if value is None:
        return missing
    return below + (above - below) * (min(max(value, start), end) - start) / (end - start)


def _evaluate_category(value, value_by_category, default):
    return value_by_category.get(value, default)


def _evaluate_identity(value):
    return 0 if value is None else value
"""

DERIVED_FUNCTIONS = """

def _drop_infinite(value):
    return value if math.isfinite(value) else None


def _compute_difference(left, right):
    return _drop_infinite(left - right)


def _compute_sum(left, right):
    return _drop_infinite(left + right)


def _compute_ratio(left, right):
    return _drop_infinite(left / right) if right else None


def _compute_calendar(seconds, part, utc_offset):
    if not math.isfinite(seconds):
        return None
    # The calendar repeats every 146,097 days, so the year stays within the range of datetime.
    seconds = math.floor(seconds + utc_offset) % (146097 * 86400)
    fields = (EPOCH + datetime.timedelta(seconds=seconds)).timetuple()
    return {
        "hour": fields.tm_hour,
        "day_of_week": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")[fields.tm_wday],
        "day_of_month": fields.tm_mday,
        "month": fields.tm_mon,
        "day_of_year": fields.tm_yday,
    }[part]


def _compute_cross(left, right):
    return left, right
"""

PREDICT_FUNCTIONS = '''

def _convert_to_utc(timestamp):
    if not isinstance(timestamp, datetime.datetime):
        return datetime.datetime(timestamp.year, timestamp.month, timestamp.day)
    if timestamp.tzinfo:
        return timestamp.astimezone(datetime.timezone.utc).replace(tzinfo=None)
    return timestamp


def _read_number(value):
    if type(value).__name__ in ("datetime64", "timedelta64"):  # NumPy's, in any unit
        return int(value.astype(f"{type(value).__name__}[us]").astype("int64")) / 10**6
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(EPOCH, value, None)
    if isinstance(value, datetime.date):
        value = _convert_to_utc(value) - EPOCH
    if isinstance(value, datetime.timedelta):
        return value // datetime.timedelta(microseconds=1) / 10**6
    return float(value)


def _read_category(value, category_by_value):
    if type(value).__name__ == "datetime64":
        value = value.astype("datetime64[us]").item()
    if isinstance(value, datetime.date):
        value = _convert_to_utc(value).isoformat(timespec="microseconds")
    return category_by_value.get(value, category_by_value.get(str(value)))


def _read_row(row):
    """Return the value of each feature by index, with None for a missing one."""
    if not hasattr(row, "keys") and len(row) != N_FEATURES:
        raise ValueError(f"A row needs {N_FEATURES} values, not {len(row)}.")
    values = {}
    for feature, (name, category_by_value) in FEATURES.items():
        value = row[name if hasattr(row, "keys") else feature]
        if value is None or type(value).__name__ == "NAType" or value != value:
            values[feature] = None
        elif category_by_value is None:
            values[feature] = _read_number(value)
        else:
            values[feature] = _read_category(value, category_by_value)
    for code_feature, feature in CODE_FEATURES.items():
        values[code_feature] = values[feature]
    for feature, numbers in MISSING_VALUES.items():
        if values[feature] in numbers:
            values[feature] = None
    for feature, (function, inputs, *arguments) in DERIVED_FEATURES.items():
        operands = [values[index] for index in inputs]
        values[feature] = None if None in operands else function(*operands, *arguments)
    return values


def predict_scores(row):
    """Return a score for each output. Two classes have one, which favours the second."""
    values = _read_row(row)
    scores = list(INTERCEPT)
    for weights, factors in TERMS:
        product = 1
        for function, feature, *arguments in factors:
            product *= function(values[feature], *arguments)
        if product:
            scores = [score + product * weight for score, weight in zip(scores, weights)]
    if OFFSET_FEATURE is not None:
        offset = values[OFFSET_FEATURE]
        scores[0] += math.nan if offset is None else offset
    return scores


def predict(row):
    """Return the class or the value, or a list of them if there are several targets."""
    scores = predict_scores(row)
    if TASK == "multiclass":
        return LABELS[scores.index(max(scores))]
    values = scores
    if TASK != "regression":
        values = [None if math.isnan(score) else LABELS[score > SCORE_CUTOFF] for score in scores]
    elif LINK == "log":
        values = [math.inf if score > 709.78 else math.exp(score) for score in scores]
    elif LINK == "quantile":
        values = [max(scores[: index + 1]) for index in range(len(scores))]
        values = [min(max(value, MINIMUM), MAXIMUM) for value in values]
    return values[0] if ONE_TARGET else values


def predict_proba(row):
    """Return a probability for each of LABELS or, if there are several targets, for each target."""
    if TASK == "regression":
        raise TypeError("A regressor has no probabilities.")
    logits = [LINK_SCALE * score + LINK_OFFSET for score in predict_scores(row)]
    if TASK == "binary":
        logits = [-logits[0], logits[0]]
    if LINK != "softmax":
        logits = [min(logit, 0) - math.log1p(math.exp(-abs(logit))) for logit in logits]
    if LINK == "logistic":
        return [math.exp(logit) for logit in logits]
    max_logit = max(logits)
    exponentials = [math.exp(logit - max_logit) for logit in logits]
    total = sum(exponentials)
    return [exponential / total for exponential in exponentials]
'''

POINTS_FUNCTION = '''

def points(row):
    """Return the scorecard's points."""
    value = predict(row)
    return value if math.isnan(value) else round(value)
'''
