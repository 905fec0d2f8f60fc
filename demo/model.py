"""A small text classifier that works in float32 and has two common float16 bugs."""

import torch


class Classifier(torch.nn.Module):
    def __init__(self, width=32, classes=3):
        super().__init__()
        self.qkv = torch.nn.Linear(width, 3 * width)
        self.head = torch.nn.Linear(width, classes)

    def forward(self, tokens, mask):
        query, key, value = self.qkv(tokens).chunk(3, dim=-1)
        scores = (query * query.size(-1) ** -0.5) @ key.transpose(-1, -2)
        scores = scores.masked_fill(mask[:, None, :] == 0, -1e9)
        hidden = scores.softmax(-1) @ value
        weights = mask.unsqueeze(-1).float()
        pooled = (hidden * weights).sum(1) / weights.sum(1)
        return self.head(pooled)
