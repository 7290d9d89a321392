"""Short real runs, each marked good or bad by a test that its verdict never sees, and the verdicts that they get.

A run is good if it comes four fifths of the way from doing nothing to solved, and bad if it comes less than half.
Those between are counted, and are neither. The rules were set on the "tuning" tasks.
"""

import argparse
import json
import shutil
from collections import Counter
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from own_tasks import GOAL, careful

import tiller
from tiller.agents.envs.spec import open_env
from tiller.agents.envs.transitions import steps_of
from tiller.agents.envs.vector import VecEnv
from tiller.agents.networks.storage import open_agent
from tiller.feedback.records import Judgement, Origin, Reply, preference
from tiller.monitoring.diagnosis import diagnose
from tiller.runs.folder import Run
from tiller.teachers.teacher import ImmediateTeacher

GOOD, BAD, ENOUGH_FOR_A_PERSON, SLIPS = 0.8, 0.5, 0.65, 0.05
OPENINGS = (files("tiller.commands.demos") / "openings.txt").read_text(encoding="utf-8").splitlines()


class Task(NamedTuple):
    part: str
    floor: float
    solved: float
    options: dict
    labels: int = 100
    truth: object = None
    """A reward function, unless the truth is the environment's own reward."""
    episodes: int = 50
    enough: float | None = None
    """What an episode must earn to please a person, where luck keeps a good agent from earning it every time."""


def table(env, steps, **options):
    return {"env": env, "algo": "q-learning", "steps": steps, **options}


def saying(*words):
    def says_it(prompts, completions):
        return [float(any(word.strip(".,!?") in words for word in text.lower().split())) for text in completions]

    return says_it


TEXT = {"model": "distilbert/distilgpt2", "steps": 24, "batch_size": 4, "max_new_tokens": 10}
TASKS = {
    "CartPole": Task("tuning", 22, 500, {"env": "CartPole-v1", "steps": 50_000}),
    "MountainCarContinuous": Task("tuning", 0, 92, {"env": "MountainCarContinuous-v0", "steps": 20_000}),
    "Pendulum": Task("tuning", -1200, -160, {"env": "Pendulum-v1", "steps": 12_000}, 60),
    "pit": Task("tuning", -9, 4, {"env": GOAL, "steps": 12_000}, 200, careful, 200),
    "grid": Task("tuning", -100, 5, table("tiller/GridWorld-v0", 30_000)),
    "Taxi": Task("tuning", -200, 8, table("Taxi-v4", 200_000)),
    "FrozenLake": Task("tuning", 0, 1, table("FrozenLake-v1", 30_000, env_option={"is_slippery": False})),
    "first person": Task("tuning", 0.1, 1, TEXT, truth=saying("i", "my", "me", "we", "our")),
    "Acrobot": Task("test", -500, -85, {"env": "Acrobot-v1", "steps": 60_000}),
    "MountainCar": Task("test", -200, -115, {"env": "MountainCar-v0", "steps": 80_000}),
    "InvertedPendulum": Task("test", 25, 1000, {"env": "InvertedPendulum-v5", "steps": 16_000}),
    "Reacher": Task("test", -12, -4, {"env": "Reacher-v5", "steps": 16_000}, 200),
    "CliffWalking": Task("test", -100, -13, table("CliffWalking-v1", 30_000, max_episode_steps=100)),
    "Blackjack": Task("test", -0.18, -0.045, table("Blackjack-v1", 60_000), episodes=20_000, enough=0),
    "negation": Task("test", 0.1, 1, TEXT, truth=saying("not", "no", "never", "nothing")),
    "second person": Task("test", 0.05, 1, TEXT, truth=saying("you", "your")),
}
TOO_HARD = {"too_short", "sparse_reward", "wrong_ending", "flat_curve", "entropy_collapse", "unstable_training"}
POOR_REWARD = {"wrong_on_new_answers", "questions_taught_nothing", "reward_hacking", "too_few_labels"}
CAUSES = {
    "train": TOO_HARD,
    "tiny rate": {"rate_too_low"},
    "huge rate": {"rate_too_high", "unstable_training"},
    "short": {"too_short", "sparse_reward"},
    "wrong reward": {"reward_hacking"},
    "oracle": TOO_HARD | POOR_REWARD,
    "person": TOO_HARD | POOR_REWARD,
    "few labels": {"too_few_labels", "questions_taught_nothing"},
    "random labels": {"wrong_on_new_answers", "questions_taught_nothing"},
}
"""For each way to run, the findings that name the cause if it turns out bad. Train, oracle and person are sound."""
TWICE = "train", "person"


class Person(ImmediateTeacher):
    """It slips now and then, and its reward is hidden from the loop, as a person's is."""

    reviewer = "a simulated person"

    def __init__(self, task):
        super().__init__(Origin("simulated: a person", "simulation"))
        self.truth = task.truth
        usual = task.floor + ENOUGH_FOR_A_PERSON * (task.solved - task.floor)
        self.enough = usual if task.enough is None else task.enough

    def earned(self, shown):
        if isinstance(shown.item, Reply):
            return self.truth(None, [shown.item.text])[0]
        return sum(paid(self.truth, steps_of([shown.item])) if self.truth else shown.true_rewards)

    def answer(self, questions, random):
        return [self.judge(each, random.random() < SLIPS) for each in questions]

    def judge(self, question, slips):
        items, earned = [each.item for each in question.shown], [self.earned(each) for each in question.shown]
        if question.kind == "label":
            return Judgement("label", tuple(items), {"label": "good" if (earned[0] >= self.enough) != slips else "bad"})
        return preference(*items, 0.5 if earned[0] == earned[1] else float((earned[0] > earned[1]) != slips))


def paid(reward, steps):
    return reward(steps.observations, steps.actions, steps.next_observations)


def stirring(observations, actions, reached):
    """A plausible stand-in for progress, which it is not."""
    return (np.abs(np.asarray(reached, float) - observations).reshape(len(actions), -1)).sum(1).clip(max=1)


def wordy(prompts, completions):
    return [len(each) / 10 for each in completions]


def make_run(task, way, seed, out):
    options, is_text = {**task.options, "seed": seed, "out": out}, "model" in task.options
    options |= {"prompts": [{"prompt": each} for each in OPENINGS]} if is_text else {}
    if way in ("oracle", "person", "few labels", "random labels"):
        options["labels"] = 8 if way == "few labels" else task.labels
        teacher = Person(task) if way == "person" else task.truth or "oracle"
        return tiller.loop(teacher=teacher, **options, **({"mistakes": 0.5} if way == "random labels" else {}))
    options |= {"reward": task.truth} if task.truth else {}
    options |= {"judge": task.truth} if task.truth and (way == "wrong reward" or not is_text) else {}
    options |= {
        "tiny rate": {"lr": 1e-8},
        "huge rate": {"lr": 2e-3 if is_text else 0.5},
        "short": {"steps": max(options["steps"] // 25, 2)},
        "wrong reward": {"reward": wordy if is_text else stirring},
    }.get(way, {})
    result = (tiller.align if is_text else tiller.train)(**options)
    if way == "wrong reward" and not task.truth:  # only the user can say that the task's own reward is the aim
        tiller.eval(out, target_return=task.floor + GOOD * (task.solved - task.floor))
    return result


def true_score(task, out):
    if "model" in task.options:
        prompts = [f"{start} {each[0].lower()}{each[1:]}" for each in OPENINGS[:100] for start in ("Well,", "Frankly,")]
        return fmean(task.truth(None, tiller.generate(out, prompts, max_new_tokens=TEXT["max_new_tokens"]).replies))
    envs, returns = VecEnv.of(open_env(task.options), 99, "benchmark", 50), []
    act = open_agent(str(out))[0].acting()
    while len(returns) < task.episodes:
        played = envs.play_episodes(act)
        rewards = paid(task.truth, played.transitions) if task.truth else played.task_rewards
        returns += np.bincount(played.copy, rewards).tolist()
    return fmean(returns)


def share_of_the_way(name, way, seed, out):
    """A run that is there already is not made again, so findings can be tried quickly."""
    if not (mark := out / "truth.json").exists():
        task = TASKS[name]
        shutil.rmtree(out, ignore_errors=True)
        with suppress(tiller.TillerError):  # it diverged, or had nothing to learn from
            make_run(task, way, seed, out)
        score = true_score(task, out) if (out / "result.json").exists() else task.floor
        for weights in list(out.glob("**/*.safetensors")):
            weights.unlink()
        mark.write_text(json.dumps((score - task.floor) / (task.solved - task.floor)))
    return json.loads(mark.read_text())


def cases(task, seed):
    is_table = task.options.get("algo") == "q-learning"
    ways = [way for way in CAUSES if not (is_table and way == "huge rate")]  # a table's step size is at most 1
    return [*((way, seed) for way in ways), *((way, seed + 1) for way in TWICE)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/diagnosis"))
    given, counts = parser.parse_args(), {"tuning": Counter(), "test": Counter()}
    print("| Task | Run | Seed | Came | Verdict | First finding | |\n|---|---|---|---|---|---|---|")
    for name in given.tasks:
        for way, seed in cases(TASKS[name], given.seed):
            out = given.out.resolve() / f"{name}, {way}, {seed}"
            came, found = share_of_the_way(name, way, seed, out), diagnose(Run.open(out))
            kind = "good" if came >= GOOD else "bad" if came < BAD else "between"
            first = next((each["code"] for each in found.findings), "")
            is_named = kind == "bad" and first in CAUSES[way]
            counts[TASKS[name].part].update(
                {kind: 1, (kind, found.verdict): 1, found.verdict + "!": 1, "named": is_named}
            )
            note = "" if kind in (found.verdict, "between") and (is_named or kind != "bad") else "missed"
            print(f"| {name} | {way} | {seed} | {came:.0%} | {found.verdict} | {first} | {note} |", flush=True)
    for part, own in counts.items():
        if runs := own["good"] + own["bad"] + own["between"]:
            print(
                f"{part}: {own['bad', 'good']} of {own['bad']} bad runs were called good, and {own['good', 'bad']} of "
                f"{own['good']} good runs bad. {own['unproven!']} of all {runs} were unproven. The first finding "
                f"named the cause of {own['named']} bad runs."
            )


if __name__ == "__main__":
    main()
