"""Templates of the C source in double or float. $f is the suffix of a math function."""

DESCRIPTION = """It needs only libm.
 *
 * x holds ${P}N_FEATURES values in the order of the training columns, with NAN for a missing one.
 * A category is given as its ${p}category_code, and a date as seconds since 1970 in UTC."""

PREAMBLE = """#include <stdint.h>

#if (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || defined(_M_FP_FAST)
#error "Fast math misreads missing values. Compile this file without it, or add -fno-fast-math."
#endif

/* TERSEBOOST_LOAD copies an item of any type from a table. */
#ifdef __AVR__
#define TERSEBOOST_LOAD(target, item) memcpy_P(&(target), &(item), sizeof(target))
#else
#define TERSEBOOST_LOAD(target, item) ((target) = (item))
#endif
"""

HELPERS = {
    "require_finite": """
static $number ${p}require_finite($number value)
{
    return isfinite(value) ? value : NAN;
}""",
    "compute_calendar_part": """
static $number ${p}compute_calendar_part($number seconds, $number utc_offset, int part)
{
    $number time, days, carry;
    if (!(fabs$f(seconds) < $max_seconds)) return NAN;
    time = fmod$f(seconds, 86400);
    days = floor$f((seconds - time + 43200) / 86400);
    time = floor$f(time + utc_offset$time_tolerance);
    carry = floor$f(time / 86400);
    if (part == ${P}HOUR) return floor$f((time - carry * 86400) / 3600);
    days = fmod$f(days + carry - 11017, 146097) + 146097; /* the calendar repeats in 400 years */
    return ($number)${p}compute_date_part((uint32_t)days, part);
}""",
}

# A float rounds a timestamp by up to 64 seconds, which would move 09:00 into hour 8.
FLOAT_TIME_TOLERANCE = " + fabsf(seconds) / 16777216 /* the rounding error of seconds */"

FACTOR = """
/* A term adds its weights times the product of its factors. Each reads one feature.
 * A step or a ramp goes from `below` at `start` to `above` at `end`. */
struct ${p}factor {
    $number start, end, missing;$category_fields
    $feature_type feature;
    int8_t below, above;
    uint8_t kind;
};"""

CATEGORY_FIELDS = """
    $table_type table_offset, category_count;"""

# The value of each kind of factor, in the order of their codes.
KINDS = {
    "step": """\
        int present = f->below + (value >= f->start) * (f->above - f->below);
        return value != value ? f->missing : ($number)present;""",
    "ramp": """\
        $number clipped = value > f->start ? value : f->start;
        if (value != value) return f->missing;
        clipped = clipped < f->end ? clipped : f->end;
        return f->below + (f->above - f->below) * (clipped - f->start) / (f->end - f->start);""",
    "identity": """\
        return value != value ? 0 : value;""",
    "category set": """\
        uint8_t bits;
        if (!(value >= 0 && value < f->category_count)) return f->below;
        TERSEBOOST_LOAD(bits, ${p}category_bits[f->table_offset + (long)value / 8]);
        return bits >> (long)value % 8 & 1 ? f->above : f->below;""",
    "category table": """\
        if (!(value >= 0 && value < f->category_count)) return f->missing;
        TERSEBOOST_LOAD(value, ${p}category_values[f->table_offset + (long)value]);
        return value;""",
}

EVALUATE_FACTOR = """
static $number ${p}evaluate_factor(const struct ${p}factor *f, $number value)
{
$cases
    return 1;
}"""

SCORES = """
/* Writes ${P}N_OUTPUTS scores. Two classes have one, which favours the second. */
void ${p}predict_scores(const $number *x, $number *scores)
{
    $number sums[${P}N_OUTPUTS], weight;
    const $number *row = ${p}weights;
    const struct ${p}factor *next = ${p}factors;
    long term;
    int k;
$feature_buffer\
    for (k = 0; k < ${P}N_OUTPUTS; k++) TERSEBOOST_LOAD(sums[k], ${p}intercept[k]);
    for (term = 0; term < $n_terms; term++, row += ${P}N_OUTPUTS) {
        $number product = 1;
        $length_type remaining;
        for (TERSEBOOST_LOAD(remaining, ${p}term_lengths[term]); remaining; remaining--, next++) {
            struct ${p}factor factor;
            TERSEBOOST_LOAD(factor, *next);
            product *= ${p}evaluate_factor(&factor, x[factor.feature]);
        }
        for (k = 0; k < ${P}N_OUTPUTS; k++) {
            TERSEBOOST_LOAD(weight, row[k]);
            sums[k] += product * weight;
        }
    }
$offset_check\
    for (k = 0; k < ${P}N_OUTPUTS; k++) scores[k] = sums[k];
}"""

MULTICLASS_CLASS = """
/* The predicted class, as an index in ${p}class_labels. */
int ${p}predict_class(const $number *x)
{
    $number scores[${P}N_OUTPUTS];
    int k, best = 0;
    ${p}predict_scores(x, scores);
    for (k = 1; k < ${P}N_OUTPUTS; k++) if (scores[k] > scores[best]) best = k;
    return best;
}"""

PROBABILITIES = """
/* Writes ${P}N_OUTPUTS probabilities. For two classes it is that of the second. */
void ${p}predict_probabilities(const $number *x, $number *p)
{
    int k;
    ${p}predict_scores(x, p);
    for (k = 0; k < ${P}N_OUTPUTS; k++) p[k] = $scale * p[k] + $offset;
$link
}"""

_NORMALIZATION = """\
    $number maximum = p[0], total = 0;
    for (k = 1; k < ${P}N_OUTPUTS; k++) if (p[k] > maximum) maximum = p[k];
{}
    for (k = 0; k < ${P}N_OUTPUTS; k++) p[k] /= total;"""

PROBABILITY_LINKS = {
    "logistic": "    for (k = 0; k < ${P}N_OUTPUTS; k++) p[k] = 1 / (1 + exp$f(-p[k]));",
    "softmax": _NORMALIZATION.replace(
        "{}", "    for (k = 0; k < ${P}N_OUTPUTS; k++) total += p[k] = exp$f(p[k] - maximum);"
    ),
    "one_vs_rest": _NORMALIZATION.replace(
        "{}",
        """\
    maximum = maximum < -40 ? maximum + 40 : 0; /* below -40, logistic(z) equals exp(z) */
    for (k = 0; k < ${P}N_OUTPUTS; k++) total += p[k] = 1 / (1 + exp$f(maximum - p[k]));""",
    ),
}

LOG_LINK = "    for (int k = 0; k < ${P}N_OUTPUTS; k++) values[k] = exp$f(values[k]);\n"

SURVIVAL = """
/* The probability that the event has not occurred by `time`. */
$number ${p}predict_survival(const $number *x, $number time)
{
    $number score, entry;
    long low = 0, high = $n_times;
    if (time != time) return NAN;
    while (low < high) {
        long middle = (low + high) / 2;
        TERSEBOOST_LOAD(entry, ${p}event_times[middle]);
        if (time < entry) high = middle; else low = middle + 1;
    }
    ${p}predict_scores(x, &score);
    TERSEBOOST_LOAD(entry, ${p}log_cumulative_hazard[low]);
    return exp$f(-exp$f(score + entry));
}"""
