"""A third domain, with no edit to the source: choosing one of three drinks, learned from comparisons."""

from types import SimpleNamespace

import torch
from bandit import Bandit

from tiller.feedback.questions import Behaviour
from tiller.feedback.records import Reply, winners_and_losers
from tiller.runs.files import write_json
from tiller.settings.agents import Train
from tiller.training import algorithms
from tiller.training.runner import train

DRINKS = [Reply("", name) for name in ("water", "tea", "juice")]


class Wins:
    def __init__(self):
        self.counts = torch.zeros(3)

    def scores(self, items, label=None, cached=False):
        return SimpleNamespace(total=self.counts[None, [DRINKS.index(item) for item in items]])

    def refit(self, judgements, settings):
        winners = [won for each in judgements for won, _ in winners_and_losers(each)]
        self.counts.copy_(torch.tensor([winners.count(drink) for drink in DRINKS]))
        return True

    def save(self, folder):
        write_json(folder / "wins.json", self.counts.tolist())


class Drinks:
    policy_settings = Train

    def environment_of(self, source):
        return None

    def loop_defaults(self, settings):
        return {"steps": 60, "env": "drinks"}

    def untrained_reward(self, settings, fitting):
        return Wins(), fitting

    def start_training(self, settings, policy, run, earlier):
        bandit = Bandit(rewards=(model := Wins()).counts)

        def finish(learner):
            train(run, learner, policy.steps, save_model=None)
            return {"favourite": DRINKS[bandit.logits.argmax()].text}

        source = SimpleNamespace(context={}, draw=lambda items, spare, seed, alarmed: [list(map(Behaviour, DRINKS))])
        source.shown, learner = lambda behaviour: behaviour, bandit.loop(algorithms.rloo())
        return SimpleNamespace(learner=learner, total=policy.steps, train=finish, explores=False), source, model
