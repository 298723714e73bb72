"""Every tuned constant of the Terse trainer.

`Hyperparameters` holds those that `effort` or `benchmarks/tune.py` varies. The others follow it,
grouped by the step that reads them. Block sizes and memory limits stay beside their code.
"""

import math
from typing import NamedTuple


class DistillationStage(NamedTuple):
    """The composition of the distillation set for students of up to `max_conditions`.

    A small student has no capacity for unlikely rows. A large one would overfit the real rows.
    """

    max_conditions: float
    row_count: int
    real_fraction: float = 0.55  # at most
    real_weight_power: float = 1.5  # total weight of the real rows = their fraction ** this
    swap_fraction: float = 0.25  # of a synthetic row's values that come from another row
    temperature: float = 1.0  # divides a classifier's scores


class Hyperparameters(NamedTuple):
    """The teacher's penalties are in units of the null gain: a term's expected gain on noise."""

    # Teacher.
    fold_count: int = 10  # each boosting run holds out one fold
    ensemble_rows: int = 50_000  # runs are added until they train on this many rows in total
    min_runs: int = 2
    max_runs: int = 10  # rare classes need many, to validate on enough of their rows
    learning_rate: float = 0.25
    constant_rate_iterations: int = 300  # after these the learning rate grows linearly
    max_learning_rate: float = 0.7
    subsample: float = 0.7
    max_sampled_rows: int = 30_000  # in one term search
    feature_fraction: float = 0.7
    condition_penalties: tuple[float, ...] = (0.3, 3.0)  # alternate by run, for diversity
    constant_penalty_iterations: float = 60  # after these the penalty falls as 1 / iteration
    min_category_gain: float = 1.0  # for a category to be listed in a condition
    category_penalty: float = 2.5
    threshold_discount: float = 0.1  # of a threshold's gain: it fits noise more easily than a ramp
    stopping_ratio: float = 1.4  # training stops at this multiple of the best iteration
    overrun_ratio: float = 1.4  # multiple of it that is kept: an average overfits later than a run
    tail_iterations_per_row: float = 0.006  # for each new row of a redrawn subsample
    max_iterations_per_condition: int = 30  # of a size budget
    max_order_selection_rows: int = 3000  # up to which teachers of lower order are tried
    max_order_selection_iterations: int = 150  # a longer teacher has found real interactions

    # Distillation sets.
    stages: tuple[DistillationStage, ...] = (
        DistillationStage(6, 4000, real_fraction=0.9, real_weight_power=0.3, swap_fraction=0.1),
        DistillationStage(18, 8000, real_fraction=0.9, real_weight_power=0.3, swap_fraction=0.1),
        DistillationStage(30, 8000, real_fraction=0.9, real_weight_power=0.8, swap_fraction=0.2),
        DistillationStage(100, 8000),
        DistillationStage(500, 16_000, real_weight_power=1.0, swap_fraction=0.12),
        DistillationStage(2000, 32_000, real_weight_power=1.0, swap_fraction=0.12, temperature=1.3),
        DistillationStage(math.inf, 64_000, temperature=2.0),
    )  # fmt: skip
    min_rows_per_category: int = 8
    max_synthetic_ratio: int = 10  # synthetic rows for each real row
    max_synthetic_rows: int = 20_000
    joint_swap_correlation: float = 0.97  # columns that correlate above this are swapped together
    tail_fraction: float = 0.4  # of a regression's rows, sampled by their squared prediction

    # Distillation.
    always_distills: bool = True  # False distils only to meet a budget
    candidates_per_condition: float = 0.7  # candidate terms for each condition to add
    max_proposals: int = 80  # candidates found by boosting; the rest are the teacher's terms
    proposal_learning_rate: float = 0.8
    student_ridge_ratio: float = 1.0  # to the teacher's
    cost_power: float = 0.8  # cost of a term = its condition count ** this
    refinement_penalty: float = 0.8  # per condition, times the distillation loss per condition
    max_refined_terms: int = 150  # larger students are refined only when a budget binds
    min_ramp_width: float = 0.1  # of the column; a narrower ramp of a small model is a threshold
    swap_attempts: int = 4  # without improvement, at 30 conditions; smaller budgets get more

    # Size selection.
    size_penalty: float = 5e-4  # relative loss that a condition must remove, × row count ** (1/3)
    iteration_penalty: float = 0.2  # the same for a teacher iteration, as a multiple of that
    min_iteration_penalty: float = 1e-5  # bounds the training time on many rows
    class_loss_floor: float = 0.01  # of the baseline log loss, added before gains are compared


FULL = Hyperparameters()
QUICK = FULL._replace(
    min_runs=1,
    max_runs=3,
    max_order_selection_rows=0,
    ensemble_rows=0,
    learning_rate=0.5,
    subsample=0.4,
    max_sampled_rows=4000,
    condition_penalties=(3.0,),
    stopping_ratio=1.1,
    always_distills=False,
    swap_attempts=1,
    tail_iterations_per_row=0,
    iteration_penalty=8.0,
)
# With many classes, the scores of the separable ones soon become overconfident.
MULTICLASS_OVERRUN_RATIO = 1.2
# A student with few effects must let one feature stand in for another, which swapped values hide.
EFFECT_STAGES = tuple(
    stage._replace(real_fraction=0.9, real_weight_power=0.3, swap_fraction=0.1, temperature=1.0)
    for stage in FULL.stages
)

# Losses.
ROBUST_RIDGE_ROWS = 2.0  # the ridge of a robust loss, in mean hessians
ROBUST_CURVATURE = 0.6  # secants overstate a robust loss's curvature by the inverse of this
INLIER_QUANTILE = 0.8  # residuals beyond `INLIER_MULTIPLE` times this quantile are outliers
INLIER_MULTIPLE = 3.0
MULTICLASS_CURVATURE = 1.5  # a class's own hessian is from half to all of the true curvature

# Subsamples of large tables.
SUBSAMPLE_ROWS = 1 << 17
MIN_CLASS_FRACTION = 0.5  # of an equal part of a subsample, for a class with enough rows

# Many outputs.
MAX_UNSKETCHED_OUTPUTS = 62  # on fewer, a sketch saves little time, and can cost 2% of loss
SKETCH_OUTPUTS = 6  # with the hessian and the constant, these fill a histogram of 8 channels
SKETCH_ITERATIONS = 8  # on one sketch

# Quantile predictions are bounded by an extreme target that this fraction of the rows share.
MIN_ATOM_FRACTION = 0.02
MIN_ATOM_ROWS = 5

# Screening of high-cardinality categorical columns.
MAX_UNSCREENED_CATEGORIES = 100
SCREENING_ITERATIONS = 40
SCREENING_Z_SCORE = 2.5

# Feature budgets.
PILOT_ITERATIONS = 60
UNUSED_COLUMN_GAIN = 0.5  # multiplies the gain of a column until a pilot run uses it
PILOT_KEEP_FRACTION = 0.7  # of the columns, after each pilot run

# Teacher.
SHORTLIST_SIZE = 48  # columns that the searches on a wide table use
SHORTLIST_ITERATIONS = 12  # between two shortlists
LOSS_FLOOR = 1e-4  # of the baseline loss, added before gains are compared
GRACE_ITERATIONS = 15  # added to the best iteration, so that a slow start does not stop training
MIN_ENSEMBLE_LOSS_RATIO = 0.8  # ensemble loss / mean run loss; runs disagree more on synthetic rows
ORDER_SELECTION_MARGIN = 0.005  # relative loss by which a teacher of lower order must win
MIN_VALIDATION_ROWS = 300  # overrides `max_runs`: on fewer, a real signal is often missed
DEFAULT_UNVALIDATED_TERMS = 300  # the size without early stopping and without a budget

# Distillation.
READABLE_TERMS = 50  # within either of these two limits, a model is meant to be read
READABLE_CONDITIONS = 100
MAX_TERMS = 3000  # term selection is cubic in their number
VALIDATION_ROWS = 4000  # synthetic rows on which students are compared
VALIDATION_SWAP_FRACTION = 0.025  # makes those rows new, and yet close to real rows
ENSEMBLE_GAIN_SWAP_FRACTION = 0.25  # for the rows on which the runs' disagreement is measured
# The power of the teacher's relative loss. It is below 1, as a student's own error adds to that.
STUDENT_RIDGE_POWER = 0.8
MAX_SEQUENTIAL_CONDITIONS = 30  # a larger student's proposals run beside its refinement
MAX_PROPOSAL_ROWS = 8000  # in one term search
PROPOSAL_FEATURE_FRACTION = 0.9
PROPOSAL_GAIN_RATIO = 1.1  # by which a further condition must multiply a proposal's gain
MAX_TERMS_FOR_RESTARTS = 5  # below this, proposals use the random restarts that find an XOR
MIN_REPLACED_FRACTION = 0.3  # of a full budget, for which candidates are still proposed
TERM_BUDGET_COST_POWER = 0.2  # replaces `cost_power` when conditions are not limited
LONG_PRODUCT_COST = 1.6  # relative to a rule, in a readable model
MAX_READABLE_CORRELATION = 0.98  # between two terms
MAX_CORRELATION = 0.998
MAX_SELECTION_SWAPS = 12
SWAP_BUDGET_MULTIPLES = ((1.4,), (1.1,), (2.5, 1.4), (1.1,))  # by attempt, for a readable model
LARGE_SWAP_BUDGET_MULTIPLES = (1.15,)
HESSIAN_DAMPING = 0.2  # times |gradient|; bounds steps where a student is confidently wrong
MIN_RELATIVE_HESSIAN = 0.03

# Refinement.
THRESHOLD_PREFERENCE = -0.002  # a negative discount: on a tie, a threshold reads better than a ramp
MIN_REFINED_HESSIAN = 0.02  # relative to the mean; the search skips rows below it
READABLE_NEIGHBORS = 4  # terms whose weights are refitted together with a replaced term
SWAP_NEIGHBORS = 9  # the same when a budget binds
NEIGHBOR_SAMPLE_ROWS = 1000
MAX_REFINEMENT_BATCH = 8  # terms that are searched in parallel, on the same residuals
WIDE_REFINEMENT_COLUMNS = 30  # of other terms, searched on a wide table

# Size selection.
FIRST_SIZES = (1, 2, 4, 6, 10, 18, 30, 55, 100)  # in conditions
SIZE_GROWTH = 2  # of the sizes after those
FULL_PENALTY_CONDITIONS = 200  # for each output
LARGE_SIZE_DISCOUNT = 0.5  # of the penalty of further conditions
MIN_DISCOUNTED_ROWS = 5000  # on fewer, such conditions mostly copy the teacher's noise
UNDISTILLED_SIZES = (10, 30, 100)  # of the size curve when distillation is skipped
DISTILLATION_LOSS_WEIGHT = 0.85  # in the estimated loss; the rest of it is the teacher's noise
CONVERGED_DISTILLATION_LOSS = 1e-4  # of the baseline loss
ALWAYS_REFINED_CONDITIONS = 30
MAX_EXTRAPOLATED_LOSS_RATIO = 0.85  # of the distillation loss, from one size to the next
MIN_SWAPPED_SIZE_RATIO = 0.6  # best size / largest size, from which a budget counts as binding
MIN_SWAP_GAIN = 0.002  # relative loss that the latest swap attempts must remove to continue
MAX_SWAP_ROUNDS = 4  # multiples of `swap_attempts`
SIMPLE_TERM_LOSS_RATIO = 1.05  # simple terms are used unless others lower the loss by this factor
SIMPLE_TERM_LENGTH = 2
# A model may have this many conditions for each nat of validated gain beyond the null gain.
CONDITIONS_PER_NAT = 2.5
NULL_GAIN_NATS = 3.0
MIN_SUPPORTED_CONDITIONS = 3
# A student this small is also fitted to the real targets, and pays this penalty.
MAX_DIRECT_CONDITIONS = 18
DIRECT_ROWS_PER_CONDITION = 40
DIRECT_NATS_PER_CONDITION = 4.0  # plus 2 log(column count)
DIRECT_RIDGE_RATIO = 0.03  # so few weights need little shrinkage, and a wide ramp has a large one
DIRECT_DISTANCE_WEIGHT = 0.25
MAX_TEACHER_ERROR_FRACTION = 0.2  # of its gain; a more distant student gets no direct fit
MAX_TEACHER_ERROR_NATS = 100.0  # more, for each output
MAX_DIRECT_CATEGORIES = 30
DIRECT_NATS_PER_CATEGORY = 2.0
STUDENT_NATS_PER_CONDITION = 3.0  # for distilled weights, which fit less of the noise
RAMP_END_NATS = 2.0  # that a ramp must gain by ending inside its column
RAMP_EXTENSION_NATS = 5.0  # that extending its ramps might gain, for each condition

# Effects.
EFFECT_TERM_LENGTH = 2
EFFECT_PRUNING_FRACTION = 0.25  # of the effects beyond the budget, removed in one step
EFFECT_RIDGE_RATIO = 0.3  # a ridge prefers a staircase of small weights to one ramp
# What the dropped effects leave is noise to a student, which a search fits by accident. So a
# condition must also gain this many times the distillation loss over the row count.
EFFECT_NULL_GAIN = 5.0
STEP_COST = 5.0  # a step in a curve must gain this many times more, as steps fit noise easily
MIN_STEP_COLUMN_BINS = 32
COMPRESSION_RATIO = 0.8  # of a readable student's conditions, tried while the criterion improves
COMPRESSION_ATTEMPTS = 2
SETTLED_CONDITIONS_PER_EFFECT = 8  # a larger student keeps its effects
# So that curves have few pieces, one more condition in every effect must remove this relative loss.
CLASS_EFFECT_PENALTY = 7e-4
REGRESSION_EFFECT_PENALTY = 2.5e-3
EFFECT_NATS_PER_CONDITION = 0.3  # and each condition must also gain this, so that none fits noise

# Support of a term under min_samples_leaf="auto".
MIN_LEAF_ROWS = 5
MIN_LEAF_INFORMATION = 2.0  # about the number of events, or of rows of the minority class
MIN_DECISIVE_ROWS = 3  # suffice if their z-score against the baseline is this large:
DECISIVE_Z_SCORE = 10.0

# Final weights.
SIGNIFICANCE_MARGIN = 7.0  # a weight moves if its z² exceeds this plus 2 log(term count)
SIGNIFICANCE_PER_CATEGORY = 8.0  # more, for each further category that the term lists
MAX_UPDATE_ROUNDS = 5
MIN_QUANTILE_VALIDATION_ROWS = 2000
OUT_OF_FOLD_WEIGHT = 0.8  # a single run's held-out error overstates the ensemble's
MIN_TAIL_RATIO = 0.1  # in-sample fraction beyond a quantile / nominal fraction, after a refit
