"""The trainer of the Terse estimators: it boosts a teacher ensemble and distils small models."""
