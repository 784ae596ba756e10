"""The loss of one segment, from the log-probabilities that the policy now gives to its choices."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from onward.training.segments import Segment, advantages, weights

Loss = Callable[[Segment, Tensor], Tensor]


def grpo(
    segments: Sequence[Segment], clip: float, kl: float = 0, anchor: Mapping[Segment, Tensor] | None = None
) -> Loss:
    """`anchor` has the log-probabilities of the policy that the KL term holds this one to."""
    advantage, weight = advantages(segments), weights(segments)

    def loss(segment: Segment, logprobs: Tensor) -> Tensor:
        ratio = torch.exp(logprobs - logprobs.new_tensor([each.logprob for each in segment.choices]))
        gain = advantage[segment.rollout]
        losses = -torch.minimum(ratio * gain, ratio.clamp(1 - clip, 1 + clip) * gain)
        if anchor:
            drift = anchor[segment] - logprobs
            losses = losses + kl * ratio * (drift.exp() - drift - 1)  # With the ratio, its gradient is unbiased too.
        return losses.sum() * weight[segment.rollout]

    return loss


def imitation(segments: Sequence[Segment]) -> Loss:
    weight = weights(segments)
    return lambda segment, logprobs: -logprobs.sum() * weight[segment.rollout]
