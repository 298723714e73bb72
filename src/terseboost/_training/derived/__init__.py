"""The search for derived features: calendar parts, differences, sums, ratios and crosses."""
