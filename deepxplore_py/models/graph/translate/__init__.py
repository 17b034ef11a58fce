"""ONNX and TensorFlow graphs as torch code that the recorder can follow.

Each framework has a list of the ops and attribute values that may reach a proof. The tests are
driven from those lists, and each op of a model is tried against its runtime again when it is used.
"""
