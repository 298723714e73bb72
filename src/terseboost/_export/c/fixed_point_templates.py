"""Templates of the header, the derived features and the links in fixed point."""

DESCRIPTION = """It uses only 32-bit integers, and calls no library.
 *
 * x holds ${P}N_FEATURES values in the order of the training columns. A number is given times its
 * ${P}SCALE_ below, rounded and clipped to the range from -INT32_MAX to INT32_MAX. A category is
 * given as its ${p}category_code, and a date as seconds since 1970 in UTC. No input overflows."""

SCALE_MACROS = """
/* The value in x that means missing. */
#define ${P}MISSING_VALUE (-2147483647 - 1)

/* x[${P}FEATURE_NAME] = value * ${P}SCALE_NAME. */
$input_scales

/* Dividing by ${P}SCORE_SCALE converts a score to the library's. The integer differs from the
 * exact one by at most ${P}MAX_SCORE_ERROR, unless rounding a feature moves it across a
 * threshold, or rounding an input changes a ratio or a calendar part. */
$score_scales"""

VALUE_MACROS = """
/* Dividing by ${P}VALUE_SCALE converts a prediction. Larger ones are clipped to ${P}MAX_VALUE. */
#define ${P}VALUE_SCALE $value_scale
#define ${P}MAX_VALUE 1073741824"""

PROBABILITY_MACRO = """
/* The integer of a probability of 1. */
#define ${P}PROBABILITY_SCALE 65536"""

PREAMBLE = """\
#if defined(__GNUC__) && !defined(__AVR__)
#define TERSEBOOST_INLINE static inline __attribute__((always_inline))
#else
#define TERSEBOOST_INLINE static
#endif
"""

HELPERS = {
    "multiply": """
/* Returns the low 32 bits of the product. On AVR, a 32-bit `*` would call a library. */
TERSEBOOST_INLINE uint32_t ${p}multiply(uint32_t a, uint32_t b)
{
#ifdef __AVR__
    uint32_t product = 0;
    for (; b; b >>= 8, a <<= 8) {
        uint16_t digit = (uint8_t)b;
        uint16_t low = (uint8_t)a * digit, middle = (uint8_t)(a >> 8) * digit;
        __asm__("" : "+r"(low), "+r"(middle)); /* keeps GCC from widening these products */
        product += low + ((uint32_t)middle << 8);
        product += (uint32_t)(uint16_t)((uint16_t)(a >> 16) * digit) << 16;
    }
    return product;
#else
    return a * b;
#endif
}""",
    "get_magnitude": """
TERSEBOOST_INLINE uint32_t ${p}get_magnitude(int32_t value)
{
    return value < 0 ? 0 - (uint32_t)value : (uint32_t)value;
}""",
    "negate": """
/* Negation modulo 2^32 leaves $missing unchanged. */
TERSEBOOST_INLINE int32_t ${p}negate(int32_t value)
{
    return (int32_t)(0 - (uint32_t)value);
}""",
    "add": """
/* Returns a + b, saturated. */
static int32_t ${p}add(int32_t a, int32_t b)
{
    if (a == $missing || b == $missing) return $missing;
    if (b < 0) return a < -2147483647 - b ? -2147483647 : a + b;
    return a > 2147483647 - b ? 2147483647 : a + b;
}""",
    "add_scaled": """
/* Returns a * multiplier + b, saturated. The product exceeds 32 bits where |a| > max_magnitude. */
static int32_t ${p}add_scaled(int32_t a, uint32_t multiplier, uint32_t max_magnitude, int32_t b)
{
    uint32_t magnitude = ${p}get_magnitude(a);
    int32_t sum = 2147483647;
    if (a == $missing || b == $missing) return $missing;
    if (a < 0) b = -b;
    if (magnitude <= max_magnitude) {
        magnitude = ${p}multiply(magnitude, multiplier);
        if (magnitude < (uint32_t)sum - (uint32_t)b) sum = (int32_t)(magnitude + (uint32_t)b);
    }
    return a < 0 ? -sum : sum;
}""",
    "divide_scaled": """
/* Returns *value * 2^shift / divisor, rounded down, or 2^31 - 1 if that is smaller. Leaves *value
 * at 0 if the division is exact. */
TERSEBOOST_INLINE uint32_t ${p}divide_scaled(uint32_t *value, uint32_t divisor, int shift)
{
    uint32_t remainder = *value, quotient = 0;
    for (; divisor <= remainder >> 1; shift++) divisor <<= 1;
    if (shift < 0) return 0;
    do { /* remainder < 2 * divisor */
        if (quotient >> 30) return 2147483647;
        quotient <<= 1;
        if (remainder >= divisor) {
            remainder -= divisor;
            quotient++;
        }
        remainder <<= 1;
    } while (--shift >= 0);
    *value = remainder;
    return quotient;
}""",
    "compute_ratio": """
/* Returns a * 2^shift / b, rounded down and saturated. */
static int32_t ${p}compute_ratio(int32_t a, int32_t b, int shift)
{
    uint32_t remainder = ${p}get_magnitude(a);
    int32_t quotient;
    if (a == $missing || b == $missing || b == 0) return $missing;
    quotient = (int32_t)${p}divide_scaled(&remainder, ${p}get_magnitude(b), shift);
    if ((a < 0) == (b < 0)) return quotient;
    return -quotient - (remainder && quotient < 2147483647);
}""",
    "compute_calendar_part": """
/* The least int32_t falls on day `first_day`, at `first_time` units after local midnight. */
static int32_t ${p}compute_calendar_part(int32_t value, uint32_t units_per_hour,
    uint32_t first_day, uint32_t first_time, int part)
{
    uint32_t time = (uint32_t)value ^ 0x80000000;
    uint32_t units_per_day = ${p}multiply(units_per_hour, 24);
    uint32_t day = first_day + ${p}divide(&time, units_per_day);
    if (value == $missing) return value;
    time += first_time;
    day += ${p}divide(&time, units_per_day);
    if (part == ${P}HOUR) return (int32_t)${p}divide(&time, units_per_hour);
    return ${p}compute_date_part(day, part);
}""",
    "compute_exp_negative": """
/* Entry i is -log(1 - 2^-(i + 1)), in the units of a score. */
$logarithm_array

/* Returns 2^30 * exp(-value), for a value in the units of a score. */
static uint32_t ${p}compute_exp_negative(uint32_t value)
{
    uint32_t result = 1073741824;
    uint32_t shift = ${p}divide(&value, TERSEBOOST_READ(${p}logarithms[0]));
    unsigned i;
    for (i = 1; i < sizeof ${p}logarithms / sizeof *${p}logarithms; i++) {
        uint32_t logarithm = TERSEBOOST_READ(${p}logarithms[i]);
        for (; value >= logarithm; value -= logarithm) result -= result >> (i + 1);
    }
    return shift > 30 ? 0 : result >> shift;
}""",
    "compute_logistic": """
/* Returns 2^shift * logistic(z) * exp(-reference), where min(z, 0) <= reference <= 0. */
static int32_t ${p}compute_logistic(int32_t z, int32_t reference, int shift)
{
    uint32_t numerator = ${p}compute_exp_negative((uint32_t)(reference - (z < 0 ? z : 0)));
    uint32_t denominator = 1073741824 + ${p}compute_exp_negative(${p}get_magnitude(z));
    return (int32_t)${p}divide_scaled(&numerator, denominator, shift);
}""",
}

SCORES = """
/* Writes ${P}N_OUTPUTS scores. Two classes have one, which favours the second. */
void ${p}predict_scores(const int32_t *x, int32_t *scores)
{
    uint32_t sums[${P}N_OUTPUTS + 1];
    ${p}sum_terms(x, sums, ${P}N_OUTPUTS);
$statements}"""

MULTICLASS_CLASS = """
/* The predicted class, as an index in ${p}class_labels. */
int ${p}predict_class(const int32_t *x)
{
    uint32_t sums[${P}N_OUTPUTS + 1];
    int32_t margin, best_margin = 0;
    int best = 0;
    ${p}sum_terms(x, sums, ${P}N_OUTPUTS - 1);
$statements\
    return best;
}"""

LOG_LINK = """\
    for (int k = 0; k < ${P}N_OUTPUTS; k++) {
        uint32_t distance = values[k] < $max_log ? (uint32_t)$max_log - (uint32_t)values[k] : 0;
        values[k] = (int32_t)${p}compute_exp_negative(distance);
    }
"""

PROBABILITIES = """
/* Writes ${P}N_OUTPUTS probabilities, times ${P}PROBABILITY_SCALE. For two classes it is that of
 * the second. */
void ${p}predict_probabilities(const int32_t *x, int32_t *p)
{
    int k;
    ${p}predict_scores(x, p);
$offset_check$link_offset$link
}"""

LINK_OFFSET = "    for (k = 0; k < ${P}N_OUTPUTS; k++) p[k] += $offset;\n"

_NORMALIZATION = """\
    int32_t maximum = p[0];
    uint32_t total = 0;
    for (k = 1; k < ${P}N_OUTPUTS; k++) if (p[k] > maximum) maximum = p[k];
    for (k = 0; k < ${P}N_OUTPUTS; k++) {
        p[k] = {};
        total += (uint32_t)p[k];
    }
    for (k = 0; k < ${P}N_OUTPUTS; k++) {
        uint32_t numerator = (uint32_t)p[k];
        p[k] = (int32_t)${p}divide_scaled(&numerator, total, 16);
    }"""

PROBABILITY_LINKS = {
    "logistic": "    for (k = 0; k < ${P}N_OUTPUTS; k++) p[k] = ${p}compute_logistic(p[k], 0, 16);",
    "softmax": _NORMALIZATION.replace(
        "{}",
        "(int32_t)(${p}compute_exp_negative((uint32_t)maximum - (uint32_t)p[k]) >> $class_bits)",
    ),
    "one_vs_rest": _NORMALIZATION.replace(
        "{}", "${p}compute_logistic(p[k], maximum < 0 ? maximum : 0, 30 - $class_bits)"
    ),
}
