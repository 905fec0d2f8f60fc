"""Verify any command by float32 twins, in each Python process that it starts."""
