"""A three-armed bandit played for a few steps, which plugs into the policy loop from outside."""

from dataclasses import dataclass, field

import torch

from tiller.maths.losses import entropy
from tiller.training.optimiser import Optimiser
from tiller.training.policy_loop import PolicyLoop
from tiller.training.rollout import Evaluation, Rollout
from tiller.training.seeds import seeded

PAYS = torch.tensor([0.0, 1.0, 0.4])


@dataclass
class Bandit:
    """Arm 0 ends the episode, so lengths differ. A later pull pays in proportion to the arm before it."""

    horizon: int = 1
    episodes: int = 64
    group_size: int = 4
    micro_batch: int = 1000
    rewards: torch.Tensor = field(default_factory=PAYS.clone)
    reference: torch.Tensor | None = None
    logits: torch.Tensor = field(init=False)
    values: torch.Tensor = field(init=False)

    def __post_init__(self):
        self.logits = torch.randn(self.horizon, 3, generator=seeded(0, "start")).mul(0.3).requires_grad_()
        self.values = torch.full((self.horizon,), 0.3, requires_grad=True)

    def collect(self, step):
        arms = torch.multinomial(self.logits.softmax(-1), self.episodes, True, generator=seeded(0, "arms", step))
        return self.play(arms.T)

    @torch.no_grad()
    def play(self, arms):
        mask = (arms == 0).cumsum(1) - (arms == 0).long() == 0
        last = torch.arange(self.horizon) == mask.sum(1, keepdim=True) - 1
        before = torch.cat([torch.ones_like(arms[:, :1]), arms[:, :-1]], 1)
        values = self.values.clone().expand(len(arms), -1)
        return Rollout(
            rewards=self.rewards[arms] * before * mask,
            mask=mask,
            terminated=last,
            truncated=last & False,
            sampler_log_probs=(drawn := self.log_probs(arms)),
            trainer_log_probs=drawn,
            reference_log_probs=None if self.reference is None else self.reference.log()[arms],
            values=values,
            next_values=values.roll(-1, 1),
            group_size=self.group_size,
            inputs=arms,
        )

    def log_probs(self, arms):
        return self.logits.log_softmax(-1)[torch.arange(self.horizon), arms]

    def evaluate(self, rollout, steps):
        for part in steps.split(self.micro_batch):
            times = part % self.horizon
            log_probs = self.log_probs(rollout.inputs).take(part)
            yield Evaluation(part, log_probs, entropy(self.logits)[times], self.values[times])

    def loop(self, algorithm, rate=0.05, **options):
        return PolicyLoop(self, algorithm, Optimiser(([self.logits, self.values], rate), max_grad_norm=0), **options)

    def gradient(self, algorithm, rollout, steps=None):
        self.logits.grad = None
        every = torch.arange(rollout.mask.numel())[rollout.mask.flatten()]
        weights, targets = algorithm.advantage(rollout)
        self.loop(algorithm).accumulate_gradient(rollout, every if steps is None else steps, weights, targets, True)
        return self.logits.grad.clone()
