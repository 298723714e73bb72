"""AdaBoost.MH."""
