"""Every tuned constant of the search for derived features."""

from typing import NamedTuple


class SearchEffort(NamedTuple):
    """The sizes that bound the time of a search."""

    row_count: int  # distinct rows for one output; several outputs get fewer
    column_count: int  # numeric columns of the pilot model
    pair_count: int  # pairs of numeric columns that are screened
    shortlist_size: int  # candidates that are cross-validated
    max_features: int  # of calendar parts, and of arithmetic features
    cross_column_count: int  # categorical columns whose pairs are validated
    max_crosses: int


FULL = SearchEffort(
    row_count=8000,
    column_count=24,
    pair_count=160,
    shortlist_size=20,
    max_features=6,
    cross_column_count=9,
    max_crosses=8,
)
QUICK = SearchEffort(
    row_count=2500,
    column_count=12,
    pair_count=30,
    shortlist_size=5,
    max_features=4,
    cross_column_count=4,
    max_crosses=2,
)

# Sample.
MIN_ROWS = 50
MIN_IDENTIFIER_CATEGORIES = 100  # a pair of such columns recurs only in a larger sample:
IDENTIFIER_ROW_MULTIPLE = 4
MAX_HASHED_ROWS = 1 << 17  # a larger table is first sampled by row index, as the trainer does
MAX_COLUMNS = 96  # a wider table keeps those that correlate most with the targets
MAX_OUTPUTS = 8
TARGET_CLIP_QUANTILE = 0.002  # of a regression's targets, at each end

# Pilot model. Ridge penalties are in rows: multiples of the mean hessian of a row.
KNOT_QUANTILES = (0.0, 0.03, 0.15, 0.35, 0.65, 0.85, 0.97, 1.0)
QUANTILE_ROWS = 512
RAMP_RIDGE_ROWS = 1.0
CATEGORY_RIDGE_ROWS = 16.0
MAX_CATEGORICAL_COLUMNS = 16
MAX_NEWTON_STEPS = 6
NEWTON_TOLERANCE = 0.005  # relative decrease of the loss
MAX_STEP_HALVINGS = 8

# Candidates.
MIN_CYCLES = 1.5  # that the dates must span, for a calendar part
MIN_DISTINCT_VALUES = 5  # of an input of an arithmetic feature
MAX_SCALE_RATIO = 4.0  # between like spreads, or like magnitudes
MAX_UNLIKE_SCALE_RATIO = 12.0  # of spreads; beyond it a sum is nearly one of its inputs
MIN_RATIO_COVERAGE = 0.7  # fraction of denominators that are not 0
MIN_PAIR_CORRELATION = 0.7  # from which a pair is screened even if each column is weak alone
SCREENING_BINS = 8
MIN_CROSS_CATEGORIES = 6  # of each input; a few rules cover the pairs of fewer
MIN_CROSS_VALUE_WEIGHT = 1.5  # of a listed pair: more than one row
MAX_CROSS_VALUES = 20_000
DATE_RAMP_COUNTS = (1, 6, 24)  # of the bases that test whether a raw date is redundant

# Acceptance.
FOLD_COUNT = 4
CANDIDATE_RIDGE_ROWS = 4.0
MAX_STEP_LENGTH = 2.0  # multiple of a candidate's held-out predictions
MIN_Z_SCORE = 3.5
MIN_DATE_Z_SCORE = 2.5  # to keep a raw date beside its yearly part
# The log likelihood that a gain needs beyond log(number of candidates). With a basis of a few
# functions, the gain on noise has a longer tail than with the many categories of a cross.
BASIS_MARGIN = 8.0
CROSS_MARGIN = 3.0
MIN_RELATIVE_GAIN = 0.005  # of the pilot's loss, like the next three
MIN_UNLIKE_GAIN = 0.08  # for a sum or difference of columns that may have different units
MIN_CALENDAR_GAIN = 0.002
MIN_CROSS_GAIN = 0.005
LOSS_FLOOR = 0.02  # of the baseline loss, added before gains are compared
# An arithmetic feature must gain more than products of ramps of its inputs, by either margin.
MIN_EXCESS_FRACTION = 0.35  # of its own gain
DECISIVE_EXCESS_GAIN = 0.015  # of the pilot's loss
RATIO_DISCOUNT = 0.9  # on a near tie a difference is simpler: it has no undefined values
