"""The spherical loss in torch, as the paper writes it."""

import torch


def spherical_loss(anchors, partners, alpha, beta, sharpness):
    a, b = (torch.nn.functional.normalize(side, dim=1) for side in (anchors, partners))
    squared = 2 - 2 * a @ b.T
    return (alpha * sharpness * squared.diagonal() + beta * torch.logsumexp(-sharpness * squared, 1)).sum()
