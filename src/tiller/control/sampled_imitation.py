"""Inverse RL where the dynamics are not known, after guided cost learning (Finn et al., 2016).

A demonstration is a choice among behaviours, and samples stand in for all the others. An agent trained on the reward
so far supplies new samples, where that reward is most likely to be wrong. Unlike the paper, samples carry no importance
weights, so the reward is the log-ratio of the demonstrator's visits to those of every agent so far.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from tiller.console import progress
from tiller.control.agent import Agent
from tiller.control.collection import as_clips, play
from tiller.control.methods import DEFAULTS, make_session
from tiller.control.reward_model import LearnedPay
from tiller.control.runner import Runner
from tiller.control.world import World
from tiller.feedback.records import Clip, Judgement
from tiller.optimise.batching import derive_seed, random_numbers
from tiller.settings.agents import Train

ROUNDS, STEPS_A_ROUND, STEPS_SAMPLED = 3, 40_000, 1000
COPIES, OTHERS, MOST_CHOICES = 8, 4, 6000


class SampledImitation:
    def __init__(self, world: World, seed: int) -> None:
        self._world, self._seed = world, seed
        self._random = random_numbers(seed, "contrast")
        torch.manual_seed(seed)
        self._agent = Agent(world.observations, world.actions)
        self._runners = [Runner(world, seed, "contrast", copy) for copy in range(COPIES)]
        self._samples: list[Clip] = []
        self._sample()

    def refine(self, fit: Callable[[], LearnedPay]) -> None:
        """Alternate between `fit`, which should call `as_choices`, and training the agent."""
        for number in range(1, ROUNDS + 1):
            settings = Train(
                env=self._world.name,
                steps=STEPS_A_ROUND,
                seed=derive_seed(self._seed, "round", number),
                **DEFAULTS["ppo"],
            )
            session = make_session(settings, self._world, self._agent, fit())
            with progress(f"inverse RL, round {number} of {ROUNDS}", session.total) as show:
                step = done = 0
                while done < session.total:
                    step, done = step + 1, session.update(step).done or 0
                    show(done, "")
            self._sample()

    def as_choices(self, judgements: Sequence[Judgement[Clip]]) -> list[Judgement[Clip]]:
        """Each demonstrated step, chosen over some sampled ones. Other kinds pass through."""
        shown = [
            (each, at) for each in judgements if each.kind == "demonstration" for at in range(each.items[0].length)
        ]
        choices = []
        for place in self._random.permutation(len(shown))[:MOST_CHOICES]:
            judgement, at = shown[place]
            whole = judgement.items[0]
            # Other tools mark a time limit as an ending too.
            ended = whole.terminated and at + 1 == whole.length != self._world.step_limit
            step = Clip(whole.observations[at : at + 2], whole.actions[at : at + 1], ended, whole.family)
            others = (self._samples[other] for other in self._random.integers(len(self._samples), size=OTHERS))
            choices.append(replace(judgement, items=(step, *others)))
        return [each for each in judgements if each.kind != "demonstration"] + choices

    def _sample(self) -> None:
        played = play(self._runners, self._agent.acting(self._random), STEPS_SAMPLED)
        self._samples += [clip for clip, _ in as_clips(played, 1)]
