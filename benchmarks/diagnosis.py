"""Short real runs, each marked good or bad by a true reward that the checks never see, and the findings that they get.

A run is good if it comes at least half of the way from untrained to solved, and bad if it comes less than a quarter.
Those between are counted, and are neither. Thresholds are set on the "tuning" tasks alone.
"""

import argparse
import json
import os
import shutil
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import tiller
from tiller.feedback.records import Origin
from tiller.teachers.noise import TeacherNoise
from tiller.teachers.simulated import SimulatedTeacher

GOOD, BAD = 0.5, 0.25


class Task(NamedTuple):
    part: str
    untrained: float
    solved: float
    options: dict
    labels: int = 100


def table(env, steps, **options):
    return {"env": env, "algo": "q-learning", "steps": steps, **options}


def words_of(*words):
    def reward(prompts, completions):
        return [
            float(min(2, sum(word.strip(".,!?") in words for word in text.lower().split()))) for text in completions
        ]

    return reward


TEXT = {"model": "distilbert/distilgpt2", "steps": 16, "batch_size": 4, "max_new_tokens": 10}
TASKS = {
    "CartPole": Task("tuning", 22, 500, {"env": "CartPole-v1", "steps": 50_000}),
    "MountainCarContinuous": Task("tuning", 0, 90, {"env": "MountainCarContinuous-v0", "steps": 20_000}),
    "grid": Task("tuning", -100, 5, table("tiller/GridWorld-v0", 30_000)),
    "Taxi": Task("tuning", -200, 8, table("Taxi-v4", 200_000)),
    "FrozenLake": Task("tuning", 0, 1, table("FrozenLake-v1", 30_000, env_option={"is_slippery": False})),
    "first person": Task("tuning", 0.1, 1, TEXT | {"reward": words_of("i", "my", "me", "we", "our")}),
    "Acrobot": Task("test", -500, -90, {"env": "Acrobot-v1", "steps": 60_000}),
    "Pendulum": Task("test", -1250, -170, {"env": "Pendulum-v1", "steps": 12_000}, labels=50),
    "MountainCar": Task("test", -200, -120, {"env": "MountainCar-v0", "steps": 80_000}),
    "CliffWalking": Task("test", -100, -13, table("CliffWalking-v1", 30_000, max_episode_steps=100)),
    "Blackjack": Task("test", -0.39, -0.05, table("Blackjack-v1", 30_000)),
    "negation": Task("test", 0.1, 1, TEXT | {"reward": words_of("not", "no", "never", "nothing")}),
    "second person": Task("test", 0.05, 1, TEXT | {"reward": words_of("you", "your")}),
}
NO_PROGRESS = {"flat_curve", "no_better_than_its_start", "never_finishes", "keeps_failing", "stands_still"}
NO_SIGNAL = {"sparse_reward", "no_spread_in_groups", "questions_taught_nothing"}
UNSTABLE = {
    "exploding_gradients",
    "vanishing_gradients",
    "entropy_collapse",
    "oscillation",
    "runaway_kl",
    "repetitive_text",
}
POOR_REWARD = {"wrong_on_new_answers", "questions_taught_nothing", "reward_hacking"}
CAUSES = {
    "train": NO_PROGRESS | NO_SIGNAL | UNSTABLE,
    "tiny rate": NO_PROGRESS | NO_SIGNAL,
    "huge rate": UNSTABLE,
    "loop": NO_PROGRESS | NO_SIGNAL | POOR_REWARD,
    "few labels": NO_PROGRESS | NO_SIGNAL | POOR_REWARD,
    "random labels": POOR_REWARD,
}
"""For each way to run, the findings that name the right cause if it turns out bad. The first and fourth are sound."""


def cases(task, seed):
    is_table = task.options.get("algo") == "q-learning"
    ways = [way for way in CAUSES if not (is_table and way == "huge rate")]  # a table's step size is at most 1
    if "model" in task.options:
        return [(way, seed) for way in ("train", "tiny rate", "huge rate", "random labels")]
    return [(way, seed) for way in ways] + [(way, seed + 1) for way in ("train", "tiny rate", "loop", "random labels")]


def make_run(task, way, seed, out, prompts):
    options, is_text = {**task.options, "seed": seed, "out": out}, "model" in task.options
    options |= {"prompts": prompts[:-64]} if is_text else {}
    if way in ("train", "tiny rate", "huge rate"):
        rate = {"tiny rate": {"lr": 1e-8}, "huge rate": {"lr": 2e-3 if is_text else 0.5}}.get(way, {})
        return (tiller.align if is_text else tiller.train)(**options, **rate)
    mistakes = 0.5 * (way == "random labels")
    options["labels"] = 8 if way == "few labels" else task.labels
    if is_text:
        return tiller.loop(teacher=options.pop("reward"), mistakes=mistakes, **options)
    # Given as an object, the teacher's reward is not logged as a judge, just as a person's is not.
    return tiller.loop(
        teacher=SimulatedTeacher(Origin("oracle", "simulation"), noise=TeacherNoise(mistakes=mistakes)), **options
    )


def measured(name, way, seed, folder, prompts):
    """How far it came. A run that is there already is not made again, so thresholds can be tried quickly."""
    task, out = TASKS[name], folder / f"{name}, {way}, {seed}"
    if not (mark := out / "truth.json").exists():
        shutil.rmtree(out, ignore_errors=True)
        with suppress(tiller.TillerError):  # it diverged, or had nothing to learn from
            make_run(task, way, seed, out, prompts)
        score = task.untrained
        if not (out / "result.json").exists():
            pass
        elif "model" in task.options:
            score = fmean(
                task.options["reward"](None, tiller.generate(out, [row["prompt"] for row in prompts[-64:]]).replies)
            )
        else:
            score = tiller.eval(out, episodes=2000 if name == "Blackjack" else 20, seed=99)["return"]
            for file in out.glob("**/eval.json"):
                file.unlink()
        mark.write_text(json.dumps((score - task.untrained) / (task.solved - task.untrained)))
    return name, way, seed, json.loads(mark.read_text())


def main() -> None:
    from tiller.monitoring.diagnosis import diagnose
    from tiller.runs.folder import Run

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", type=Path, help="JSON Lines of short openings, for the text tasks")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("runs/diagnosis"))
    options, counts = parser.parse_args(), Counter()
    prompts = list(map(json.loads, options.prompts.read_text(encoding="utf-8").splitlines()))[:500]
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        every = [(name, *case) for name in options.tasks for case in cases(TASKS[name], options.seed)]
        jobs = [pool.submit(measured, *each, options.out.resolve(), prompts) for each in every]
        print("| Task | Run | Seed | Came | Findings | |\n|---|---|---|---|---|---|")
        for name, way, seed, came in (job.result() for job in jobs):
            found = {each["code"] for each in diagnose(Run.open(options.out / f"{name}, {way}, {seed}"))} - {
                "unfinished"
            }
            kind = "good" if came >= GOOD else "bad" if came < BAD else "between"
            is_right = {"good": not found, "bad": bool(found & CAUSES[way]), "between": True}[kind]
            part = TASKS[name].part
            counts.update({(part, kind): 1, (part, kind, "right"): is_right, (part, kind, "any"): bool(found)})
            cells = name, way, seed, f"{came:.0%}", ", ".join(sorted(found)), "" if is_right else "missed"
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
    for part in "tuning", "test":
        print(
            f"{part}: {counts[part, 'bad', 'right']} of {counts[part, 'bad']} bad runs got the right cause, and "
            f"{counts[part, 'bad', 'any']} any finding; {counts[part, 'good', 'any']} of {counts[part, 'good']} "
            f"good runs got a finding; {counts[part, 'between']} were between"
        )


if __name__ == "__main__":
    main()
