"""Templates of the tables and loops that sum a fixed-point model's terms, modulo 2**32."""

FACTOR = """
/* A factor reads one feature, and has a value from 0 to ${P}ONE. A ramp is 0 up to `start` and
 * ${P}ONE from `end`. A step is a ramp of width 1. */
#define ${P}VALUE_BITS $value_bits
#define ${P}ONE ((uint32_t)1 << ${P}VALUE_BITS)
enum { ${P}NEGATED = 1, ${P}CATEGORY_SET = 2, ${P}CATEGORY_TABLE = 4 };

struct ${p}factor {
$fields
};

TERSEBOOST_INLINE int32_t ${p}get_input(const struct ${p}factor *f, const int32_t *x)
{
    return *(const int32_t *)(const void *)((const char *)x + TERSEBOOST_READ(f->byte_offset));
}

/* Tests for $missing without loading that constant, which is slow on a Cortex-M0. */
TERSEBOOST_INLINE int ${p}is_missing(int32_t input)
{
    return input < 0 && !((uint32_t)input << 1);
}

/* Returns a ramp's value strictly between its ends. */
TERSEBOOST_INLINE uint32_t ${p}interpolate(const struct ${p}factor *f, int32_t input)
{
    uint32_t distance = (uint32_t)input - (uint32_t)TERSEBOOST_READ(f->start);
    return (${p}multiply(TERSEBOOST_READ(f->slope), distance$shift)$bias) >> 16;
}"""

EVALUATE_CATEGORY = """
static uint32_t ${p}evaluate_category(const struct ${p}factor *f, const int32_t *x)
{
    uint32_t code = (uint32_t)${p}get_input(f, x);
    uint32_t offset = TERSEBOOST_READ(f->table_offset);
    uint32_t value = TERSEBOOST_READ(f->missing);
    if (code < TERSEBOOST_READ(f->category_count)) {
$cases    }
    return TERSEBOOST_READ(f->flags) & ${P}NEGATED ? ${P}ONE - value : value;
}"""

CATEGORY_CASE = """\
        if (TERSEBOOST_READ(f->flags) & ${P}$flag)
            value = $expression;
"""

# Per group, the statement that applies a categorical factor in place of a ramp.
CATEGORY_BRANCHES = {
    "product": """\
    if (TERSEBOOST_READ(f->flags) > ${P}NEGATED)
        return ${p}combine_product(value, ${p}evaluate_category(f, x));
""",
    "xor": """\
                if (TERSEBOOST_READ(f->flags) > ${P}NEGATED)
                    value = ${p}combine_xor(value, ${p}evaluate_category(f, x));
                else
""",
}

# The functions that apply a ramp to a term's value. Outside the ramp they do not multiply.
XOR_FUNCTIONS = """
TERSEBOOST_INLINE uint32_t ${p}combine_xor(uint32_t a, uint32_t b)
{
    return a + b - (${p}multiply(a, b) >> (${P}VALUE_BITS - 1));
}

/* Combines `value` with a ramp, ignoring its flags. */
TERSEBOOST_INLINE uint32_t ${p}apply_xor(uint32_t value, const struct ${p}factor *f,
    const int32_t *x)
{
    int32_t input = ${p}get_input(f, x);
    uint32_t ramp;
    if (input >= (int32_t)TERSEBOOST_READ(f->end)) return ${P}ONE - value;
    if (input > (int32_t)TERSEBOOST_READ(f->start)) ramp = ${p}interpolate(f, input);
    else if (${p}is_missing(input)) ramp = TERSEBOOST_READ(f->missing);
    else return value;
    return ${p}combine_xor(value, ramp);
}"""

PRODUCT_FUNCTIONS = """
TERSEBOOST_INLINE uint32_t ${p}combine_product(uint32_t a, uint32_t b)
{
    return ${p}multiply(a, b) >> ${P}VALUE_BITS;
}

TERSEBOOST_INLINE uint32_t ${p}apply_product(uint32_t value, const struct ${p}factor *f,
    const int32_t *x)
{
    int32_t input = ${p}get_input(f, x);
    uint32_t ramp;
$category_branch\
    if (input >= (int32_t)TERSEBOOST_READ(f->end)) return TERSEBOOST_READ(f->flags) ? 0 : value;
    if (input > (int32_t)TERSEBOOST_READ(f->start)) ramp = ${p}interpolate(f, input);
    else if (${p}is_missing(input)) ramp = TERSEBOOST_READ(f->missing);
    else return TERSEBOOST_READ(f->flags) ? value : 0;
    return ${p}combine_product(value, TERSEBOOST_READ(f->flags) ? ${P}ONE - ramp : ramp);
}"""

# Per kind of categorical factor: the declaration of its table, and the expression of its value.
CATEGORY_TABLES = {
    "CATEGORY_SET": (
        "static const uint8_t ${p}category_bits",
        "TERSEBOOST_READ(${p}category_bits[offset + (code >> 3)]) >> (code & 7) & 1\n"
        "                ? ${P}ONE : 0",
    ),
    "CATEGORY_TABLE": (
        "static const uint16_t ${p}category_values",
        "TERSEBOOST_READ(${p}category_values[offset + code])",
    ),
}

TERM_STRUCT = """
/* $description */
struct ${p}${group}_term {
$fields
    $weight_type weights[${P}N_OUTPUTS];
};"""

TERM_LOOP = """\
    {
        const struct ${p}${group}_term *term = ${p}${group}_terms;
        do {
$body
            ${p}add_weights(sums, term->weights, value, n_columns);
        } while (++term != ${p}${group}_terms + $count);
    }
"""

_POINTER_FIELDS = "    const struct ${p}factor *first, *last;"

# Per group of terms: its description, its fields, and the statements that compute `value`.
TERM_GROUPS = {
    "rising": (
        "A term of one ramp.",
        "    struct ${p}factor factor;",
        """\
            int32_t input = ${p}get_input(&term->factor, x);
            uint32_t value = ${P}ONE;
            if (input <= (int32_t)TERSEBOOST_READ(term->factor.start)) {
                if (!${p}is_missing(input)) continue;
                value = TERSEBOOST_READ(term->factor.missing);
            } else if (input < (int32_t)TERSEBOOST_READ(term->factor.end)) {
                value = ${p}interpolate(&term->factor, input);
            }""",
    ),
    "falling": (
        "A term of 1 minus one ramp.",
        "    struct ${p}factor factor;",
        """\
            int32_t input = ${p}get_input(&term->factor, x);
            uint32_t value = ${P}ONE;
            if (input >= (int32_t)TERSEBOOST_READ(term->factor.end)) continue;
            if (input > (int32_t)TERSEBOOST_READ(term->factor.start))
                value -= ${p}interpolate(&term->factor, input);
            else if (${p}is_missing(input))
                value -= TERSEBOOST_READ(term->factor.missing);""",
    ),
    "pair": (
        "A term of two ramps a and b, whose value is a + b - 2ab - offset.",
        "    struct ${p}factor first, second;\n    uint16_t offset;",
        """\
            uint32_t value = ${p}apply_xor(0, &term->first, x);
            value = ${p}apply_xor(value, &term->second, x) - TERSEBOOST_READ(term->offset);
            if (!value) continue;""",
    ),
    "product": (
        "A term whose value is the product of its factors.",
        _POINTER_FIELDS,
        """\
            const struct ${p}factor *f = TERSEBOOST_READ_POINTER(term->first);
            uint32_t value = ${p}apply_product(${P}ONE, f, x);
            if (!value) continue;
            while (value && f != TERSEBOOST_READ_POINTER(term->last))
                value = ${p}apply_product(value, ++f, x);
            if (!value) continue;""",
    ),
    "xor": (
        "A term whose factors combine as a + b - 2ab.",
        _POINTER_FIELDS,
        """\
            const struct ${p}factor *f = TERSEBOOST_READ_POINTER(term->first);
            uint32_t value = 0;
            do {
$category_branch\
                value = ${p}apply_xor(TERSEBOOST_READ(f->flags) ? ${P}ONE - value : value, f, x);
            } while (f++ != TERSEBOOST_READ_POINTER(term->last));
            if (!value) continue;""",
    ),
}

ADD_WEIGHTS = """
$storage void ${p}add_weights(uint32_t *sums, const $weight_type *weights, uint32_t value,
    int n_columns)
{
$statements}"""

SUM_TERMS = """
/* Computes the first `n_columns` sums.$notes */
TERSEBOOST_INLINE void ${p}sum_terms(const int32_t *x, uint32_t *sums, int n_columns)
{
$feature_buffer$initialization$loops}"""

SHORT_WEIGHT_NOTE = """
 * Weights are stored plus 32768, since unsigned loads are faster. An extra sum, that of the terms'
 * values, serves to remove that bias."""

MULTICLASS_NOTE = """
 * Column k is class k + 1 minus class 0. The last column is class 0, which argmax does not need."""

UPDATE_BEST = """\
margin = (int32_t)(sums[$k]$weight_bias);
if (margin > best_margin) { best_margin = margin; best = $next_k; }"""
