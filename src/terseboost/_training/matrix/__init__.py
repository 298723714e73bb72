"""Matrix factorisation: boosting products of a user factor and an item factor."""
