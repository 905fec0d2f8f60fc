"""Run models in float32 and in half precision, compare them, and name the line at fault."""
