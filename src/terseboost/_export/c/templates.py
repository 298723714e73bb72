"""Templates of the C source that all precisions share.

${p} is the prefix, ${P} the prefix in upper case, and $number the type of inputs and scores.
"""

HEADER_MARK = "/* A terseboost model."

HEADER = (
    HEADER_MARK
    + """ $description$notes
 */
#ifndef TERSEBOOST_${P}MODEL_H
#define TERSEBOOST_${P}MODEL_H

#include <$include>

/* On AVR all tables stay in flash. There, string arrays end in _P: see avr/pgmspace.h. */
#ifdef __AVR__
#define TERSEBOOST_STRINGS(name) name##_P
#else
#define TERSEBOOST_STRINGS(name) name
#endif

#define ${P}N_FEATURES $n_features
#define ${P}N_OUTPUTS $n_outputs

/* The indices in x of the features that the model reads. */
$macros

#ifdef __cplusplus
extern "C" {
#endif

$declarations

#ifdef __cplusplus
}
#endif
#endif
"""
)

CUTOFF_MACRO = """
/* The second class is predicted where score > ${P}SCORE_CUTOFF. */
#define ${P}SCORE_CUTOFF ($cutoff)"""

POSITIVE_CLASS_MACRO = """
/* The index of the positive class in ${p}class_labels. */
#define ${P}POSITIVE_CLASS $positive_index"""

FLASH_MACROS = """\
#include <stddef.h>

/* TERSEBOOST_READ reads an integer from a table, and TERSEBOOST_READ_POINTER a pointer. */
#ifdef __AVR__
#include <avr/pgmspace.h>
#define TERSEBOOST_FLASH PROGMEM
#define TERSEBOOST_READ(item) ((__typeof__((item) + 0))( \\
    sizeof(item) == 1 ? pgm_read_byte(&(item)) : \\
    sizeof(item) == 2 ? pgm_read_word(&(item)) : pgm_read_dword(&(item))))
#define TERSEBOOST_READ_POINTER(item) ((__typeof__((item) + 0))pgm_read_word(&(item)))
#else
#define TERSEBOOST_FLASH
#define TERSEBOOST_READ(item) (item)
#define TERSEBOOST_READ_POINTER(item) (item)
#endif
"""

CATEGORY = """struct ${p}category {
    const char *text;
    $feature_type feature;
    $code_type code;
};"""

# The private functions, by name. Each calls only earlier ones.
HELPERS = {
    "divide": """
/* Returns the quotient, and leaves the remainder in *value. */
static uint32_t ${p}divide(uint32_t *value, uint32_t divisor)
{
    uint32_t quotient = 0, bit = 1;
    for (; divisor <= *value >> 1; bit <<= 1) divisor <<= 1;
    for (; bit; bit >>= 1, divisor >>= 1) {
        if (*value >= divisor) {
            *value -= divisor;
            quotient |= bit;
        }
    }
    return quotient;
}""",
    "compute_date_part": """
enum { ${P}HOUR, ${P}DAY_OF_WEEK, ${P}DAY_OF_MONTH, ${P}MONTH, ${P}DAY_OF_YEAR };

/* `day` counts from Wednesday 1 March 2000, so that a leap day is the last day of its year. */
static int ${p}compute_date_part(uint32_t day, int part)
{
    unsigned century = 0, year = 0, month = 0, month_length, leap_cycle;
    if (part == ${P}DAY_OF_WEEK) {
        day += 2;
        ${p}divide(&day, 7);
        return (int)day;
    }
    ${p}divide(&day, 146097);
    for (; century < 3 && day >= 36524; century++) day -= 36524;
    leap_cycle = (unsigned)${p}divide(&day, 1461);
    for (; year < 3 && day >= 365; year++) day -= 365;
    if (part == ${P}DAY_OF_YEAR) {
        if (day >= 306) return (int)day - 305;
        return (int)day + 60 + (year == 0 && (leap_cycle > 0 || century == 0));
    }
    /* 0x6B5 has a bit for each month of 31 days. */
    for (; day >= (month_length = 30 + (0x6B5 >> month & 1)); month++) day -= month_length;
    if (part == ${P}DAY_OF_MONTH) return (int)day + 1;
    return (int)(month < 10 ? month + 3 : month - 9);
}""",
    "find_pair": """
struct ${p}pair {
    $code_type left, right;
};
$pair_arrays

/* Returns the index of two category codes among `count` sorted pairs. */
static $number ${p}find_pair($number left, $number right, const struct ${p}pair *pairs,
    size_t count)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) >> 1;
        $number pair_left = ($number)TERSEBOOST_READ(pairs[middle].left);
        $number pair_right = ($number)TERSEBOOST_READ(pairs[middle].right);
        if (left == pair_left && right == pair_right) return ($number)middle;
        if (left < pair_left || (left == pair_left && right < pair_right)) high = middle;
        else low = middle + 1;
    }
    return $missing;
}""",
}

PREPARE_FEATURES = """
/* Computes the features that the terms read. */
static void ${p}prepare_features(const $number *x, $number *features)
{
$statements
}"""

FEATURE_BUFFER = """\
    $number features[$count];
    ${p}prepare_features(x, features);
    x = features;
"""

# The public functions. Each has a comment and a signature, which the header repeats.
CATEGORY_CODE = """
/* The code of a category, given as UTF-8 text (a number as its digits), or $missing if the
 * model does not list it. */
$number ${p}category_code(long feature, const char *text)
{
    size_t low = 0, high = text ? $n_categories : 0;
    while (low < high) {
        size_t middle = (low + high) >> 1;
        const struct ${p}category *category = &${p}categories[middle];
        const char *expected = TERSEBOOST_READ_POINTER(category->text), *actual = text;
        long order = feature - (long)TERSEBOOST_READ(category->feature);
        for (; !order; expected++, actual++) {
            order = (unsigned char)*actual - (unsigned char)TERSEBOOST_READ(*expected);
            if (!order && !*actual) return ($number)TERSEBOOST_READ(category->code);
        }
        if (order < 0) high = middle; else low = middle + 1;
    }
    return $missing;
}"""

BINARY_CLASS = """
/* The predicted class, as an index in ${p}class_labels. */
int ${p}predict_class(const $number *x)
{
    $number score;
    ${p}predict_scores(x, &score);
$offset_check    return score > ${P}SCORE_CUTOFF;
}"""

QUANTILE_LINK = """\
    for (int k = 1; k < ${P}N_OUTPUTS; k++) /* so that the quantiles never cross */
        if (values[k] < values[k - 1]) values[k] = values[k - 1];
"""

CLIP = """\
    for (int k = 0; k < ${P}N_OUTPUTS; k++)
        if (values[k] $comparison $bound) values[k] = $bound;
"""

VALUES = """
/* Writes ${P}N_OUTPUTS predictions$value_units. */
void ${p}predict_values(const $number *x, $number *values)
{
    ${p}predict_scores(x, values);
$offset_check$link}"""

POINTS = """
/* The scorecard's points. */
long ${p}predict_points(const $number *x)
{
    $number score;
    ${p}predict_scores(x, &score);
    return $points;
}"""
