"""The model representation that all trainers produce, its predictor and its file format."""
