"""Inverse RL where the dynamics are not known, after guided cost learning (Finn et al., 2016).

A demonstration is a choice among behaviours, and samples stand in for all the others. An agent trained on the reward
so far supplies new samples, where that reward is most likely to be wrong. Unlike the paper, samples carry no importance
weights, so the reward is the log-ratio of the demonstrator's visits to those of every agent so far.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from tiller.agents.algorithms.defaults import defaults_for
from tiller.agents.algorithms.factory import make_learner
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.vector import VecEnv
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.reward.functions import RewardFunction
from tiller.console import progress
from tiller.feedback.records import Clip, Judgement
from tiller.settings.agents import Train
from tiller.training.seeds import derive_seed, random_numbers

ROUNDS, STEPS_A_ROUND, STEPS_SAMPLED = 3, 40_000, 1000
COPIES, OTHERS, MOST_CHOICES = 8, 4, 6000


class GuidedCostLearning:
    """Turns demonstrations into comparisons with an agent's own behaviour.

    Each piece of a demonstration is `length` steps long, and at most `most_choices` pieces are used.
    """

    def __init__(self, spec: EnvSpec, seed: int, length: int = 1, most_choices: int = MOST_CHOICES) -> None:
        self._spec, self._seed, self._length, self._most_choices = spec, seed, length, most_choices
        self._random = random_numbers(seed, "contrast")
        torch.manual_seed(seed)
        self._agent = ActorCritic(spec.observations, spec.actions)
        self._envs = VecEnv.of(spec, seed, "contrast", COPIES)
        self._samples: list[Clip] = []
        self._sample()

    def refine(self, fit: Callable[[], RewardFunction]) -> None:
        """Alternate between `fit`, which should call `as_choices`, and training the agent."""
        for number in range(1, ROUNDS + 1):
            seed = derive_seed(self._seed, "round", number)
            settings = Train(env=self._spec.name, algo="ppo", seed=seed, **defaults_for("ppo", self._spec))
            settings = replace(settings, steps=STEPS_A_ROUND)
            learner = make_learner(settings, self._spec, self._agent, fit())
            with progress(f"inverse RL, round {number} of {ROUNDS}", learner.total) as show:
                step = done = 0
                while done < learner.total:
                    step, done = step + 1, learner.update(step).done or 0
                    show(done, "")
            self._sample()

    def as_choices(self, judgements: Sequence[Judgement[Clip]]) -> list[Judgement[Clip]]:
        """Each demonstrated step, chosen over some sampled ones. Other kinds pass through."""
        shown = [
            (each, at) for each in judgements if each.kind == "demonstration" for at in range(each.items[0].length)
        ]
        choices = []
        for place in self._random.permutation(len(shown))[: self._most_choices]:
            judgement, at = shown[place]
            whole = judgement.items[0]
            # Other tools mark a time limit as an ending too.
            end = min(at + self._length, whole.length)
            ended = whole.terminated and end == whole.length != self._spec.step_limit
            at = max(end - self._length, 0)
            step = Clip(whole.observations[at : end + 1], whole.actions[at:end], ended, whole.family)
            others = (self._samples[other] for other in self._random.integers(len(self._samples), size=OTHERS))
            choices.append(replace(judgement, items=(step, *others)))
        return [each for each in judgements if each.kind != "demonstration"] + choices

    def _sample(self) -> None:
        played = self._envs.play_steps(self._agent.acting(self._random), STEPS_SAMPLED)
        self._samples += [clip for clip, _ in played.clips(self._length)]
