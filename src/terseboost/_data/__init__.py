"""The input layer: converts user data to tables, targets and bins."""
