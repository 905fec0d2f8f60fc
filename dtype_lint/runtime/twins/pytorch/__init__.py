"""Twins for torch, made below autograd, where backward operations are seen too."""
