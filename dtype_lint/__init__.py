"""Find, fix and verify float16 and bfloat16 bugs in PyTorch, TensorFlow/Keras and JAX/Flax."""

__version__ = "0.1.0"
