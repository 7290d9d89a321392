"""Agents trained from a simulated teacher's answers alone, or on the true reward, with default settings."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

import numpy as np
from own_tasks import GOAL, ByEye, careful
from page_ratings import rate_the_grid
from pixel_reach import STEPS, PixelReach

import tiller
from tiller.agents.envs.spec import open_env
from tiller.feedback.store.connection import Store
from tiller.runs.folder import Run

FIVE = range(600, 605)
PIXELS = "PixelReach-v0"
SECONDS_A_QUESTION = 2, 10


def tested(result, seed, measure="return"):
    """A run's own 20 test episodes leave Pendulum's return uncertain by about 25."""
    return tiller.eval(result.run, episodes=100, seed=seed)[measure]


def taught(env, labels, measure="return", **fixed):
    def run(seed, **options):
        result = tiller.loop(
            env=env, labels=labels, seed=seed, expert=False, **{"teacher": "oracle", **fixed, **options}
        )
        return tested(result, seed, measure)

    return run


def minutes_watched(folder):
    """If every question of the loop in this folder is played once, at the speed that the page gives it."""
    if not (stores := list(Path(folder).glob("*/feedback.db"))):
        return 0.0
    rate = open_env(Run.open(stores[0].parent / "policy").settings).example.metadata.get("render_fps") or 20
    with Store(stores[0]) as store:
        steps = [max(clip.length for clip in each.items) for each in store.judgements()]
    return np.clip(np.array(steps) / rate, *SECONDS_A_QUESTION).sum() / 60


def trained(env, **fixed):
    return lambda choose, seed, **options: tested(tiller.train(env=env, seed=seed, **fixed, **options), seed)


def pixels(**options):
    """The share of the way from random play to the best."""
    env = PixelReach()
    env.action_space.seed(0)

    def play(act, seed):
        env.reset(seed=seed)
        return sum(env.step(act())[1] for _ in range(STEPS))

    worst, best = (fmean(play(act, seed) for seed in range(1000)) for act in (env.action_space.sample, env.best_action))
    run = tiller.loop(env=PIXELS, labels=500, teacher="oracle", expert=False, **options).run
    return (tiller.eval(run, episodes=400)["return"] - worst) / (best - worst)


def backflip(choose, **options):
    """The share of episodes with a full turn."""
    return tiller.demo("backflip", **options)["episodes_with_a_turn"]


ROWS = {
    "goal": (taught(GOAL, 200, "success_rate", teacher=careful), FIVE),
    "cart-pole-by-eye": (taught("CartPole-v1", 50, teacher=ByEye()), FIVE),
    "pendulum": (taught("Pendulum-v1", 50), FIVE),
    "acrobot": (taught("Acrobot-v1", 100), FIVE),
    "mountain-car": (taught("MountainCarContinuous-v0", 300), FIVE),
    "lunar-lander": (taught("LunarLander-v3", 300), FIVE),
    "hopper": (taught("Hopper-v5", 700), FIVE),
    "half-cheetah": (taught("HalfCheetah-v5", 700), FIVE),
    "pixels": (pixels, FIVE),
    "backflip": (backflip, FIVE),
    "lunar-lander-mistaken": (taught("LunarLander-v3", 300, teacher="mistaken"), FIVE),
    "grid-ratings": (rate_the_grid, FIVE),
    "pendulum-coin-flips": (taught("Pendulum-v1", 50, mistakes=0.5), FIVE),
    "hopper-true-reward": (trained("Hopper-v5"), FIVE),
    "half-cheetah-true-reward": (trained("HalfCheetah-v5"), FIVE),
    "reinforce": (trained("CartPole-v1", algo="reinforce", episodes=500), range(300, 320)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--choose", default="disagreement", choices=["disagreement", "random"])
    options = parser.parse_args()
    print("| Task | Median | Worst | Each seed | Seconds a run | Minutes watched |\n|---|---|---|---|---|---|")
    for name in options.rows:
        measure, seeds = ROWS[name]
        figures, watched, began = [], [], time.process_time()
        for seed in options.seeds or seeds:
            with tempfile.TemporaryDirectory() as folder:
                figures.append(measure(seed=seed, log_dir=folder, choose=options.choose))
                watched.append(minutes_watched(folder))
        seconds, each = (time.process_time() - began) / len(figures), ", ".join(f"{one:.4g}" for one in figures)
        summary = f"{median(figures):.4g} | {min(figures):.4g}"
        print(f"| {name} | {summary} | {each} | {seconds:.0f} | {fmean(watched):.1f} |", flush=True)


if __name__ == "__main__":
    main()
