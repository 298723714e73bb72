"""The interfaces through which trainers access row data, and their CPU implementations."""
