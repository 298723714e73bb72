"""Linear models along a path of penalties."""
