"""Encoders on torch, and their export to ONNX."""
