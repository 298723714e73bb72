"""Exporting a model as C, SQL, ONNX or Python. All sum the terms in the predictor's order."""
