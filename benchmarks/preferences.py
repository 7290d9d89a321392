"""Agents trained from a simulated teacher's answers alone, or on the true reward, with default settings."""

import argparse
import tempfile
import time
from statistics import fmean, median

from page_ratings import rate_the_grid
from pixel_reach import STEPS, PixelReach

import tiller

FIVE, THREE = range(300, 305), range(300, 303)
PIXELS = "PixelReach-v0"


def tested(result, seed):
    """A run's own 20 test episodes leave Pendulum's return uncertain by about 25."""
    return tiller.eval(result.run, episodes=100, seed=seed)["return"]


def taught(env, labels, **fixed):
    def measure(seed, **options):
        return tested(tiller.loop(env=env, labels=labels, seed=seed, **{"teacher": "oracle", **fixed, **options}), seed)

    return measure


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
    run = tiller.loop(env=PIXELS, labels=500, teacher="oracle", **options).run
    return (tiller.eval(run, episodes=400)["return"] - worst) / (best - worst)


def backflip(choose, **options):
    """The share of episodes with a full turn."""
    return tiller.demo("backflip", **options)["episodes_with_a_turn"]


ROWS = {
    "pendulum": (taught("Pendulum-v1", 50), FIVE),
    "acrobot": (taught("Acrobot-v1", 100), FIVE),
    "mountain-car": (taught("MountainCarContinuous-v0", 300), FIVE),
    "lunar-lander": (taught("LunarLander-v3", 300), FIVE),
    "hopper": (taught("Hopper-v5", 700), THREE),
    "half-cheetah": (taught("HalfCheetah-v5", 700), THREE),
    "pixels": (pixels, THREE),
    "backflip": (backflip, THREE),
    "lunar-lander-mistaken": (taught("LunarLander-v3", 300, teacher="mistaken"), FIVE),
    "grid-ratings": (rate_the_grid, FIVE),
    "pendulum-coin-flips": (taught("Pendulum-v1", 50, mistakes=0.5), FIVE),
    "hopper-true-reward": (trained("Hopper-v5"), THREE),
    "half-cheetah-true-reward": (trained("HalfCheetah-v5"), THREE),
    "reinforce": (trained("CartPole-v1", algo="reinforce", episodes=500), range(300, 320)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--choose", default="disagreement", choices=["disagreement", "random"])
    options = parser.parse_args()
    print("| Task | Median | Worst | Each seed | Seconds a run |\n|---|---|---|---|---|")
    for name in options.rows:
        measure, seeds = ROWS[name]
        figures, began = [], time.perf_counter()
        for seed in options.seeds or seeds:
            with tempfile.TemporaryDirectory() as folder:
                figures.append(measure(seed=seed, log_dir=folder, choose=options.choose))
        seconds, each = (time.perf_counter() - began) / len(figures), ", ".join(f"{one:.4g}" for one in figures)
        print(f"| {name} | {median(figures):.4g} | {min(figures):.4g} | {each} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
