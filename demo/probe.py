"""Runs the classifier in the dtype that `dtype-lint verify` asks for."""

import torch
from model import Classifier


def run(dtype):
    torch.manual_seed(0)
    precision = getattr(torch, dtype)
    model = Classifier().to(precision)
    tokens = torch.randn(2, 5, 32).to(precision)
    mask = torch.tensor([[1, 1, 1, 1, 0], [1, 1, 0, 0, 0]])
    return model(tokens, mask)
