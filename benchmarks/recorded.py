"""With no simulator: rewards from people's labels of robots, and policies from logs. Also a limit on a learned cost."""

import argparse
import math
import tempfile
import time
from pathlib import Path
from statistics import fmean

import numpy as np
from own_tasks import GOAL, careful, careless, outcomes
from scipy.optimize import minimize

import tiller
from tiller.agents.envs.spec import open_env
from tiller.agents.envs.transitions import steps_of
from tiller.agents.envs.vector import VecEnv
from tiller.agents.exploration.noise import CorrelatedNoise
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.networks.storage import open_agent
from tiller.agents.recordings import RecordedSource
from tiller.feedback.formats.episodes import from_npz
from tiller.feedback.formats.lossless import as_lossless
from tiller.feedback.records import preference
from tiller.feedback.splits import folds
from tiller.online.questions import compose
from tiller.settings.people import Label

PREFERENCES, AT_A_TIME, SAFETY_LABELS, LIMIT = 200, 20, 100, 0.02


def hops(observations, actions, reached):
    """Hopper's own reward, as nearly as its observations show it."""
    return 1 + (observations[:, 5] + reached[:, 5]) / 2 - 1e-3 * np.square(actions).sum(1)


LOGGED = {
    "goal": (GOAL, careful, "success_rate", 12_000, 100, math.inf),
    "hopper": ("Hopper-v5", hops, "return", 60_000, 20, math.inf),
    "hopper-even": ("Hopper-v5", hops, "return", 60_000, math.inf, 10_000),
}
"""The task, its true reward, its measure, the steps that the logged agent trains for, and the most episodes and steps
that are kept of each stage. Hopper's good episodes are the long ones, so equal counts of episodes favour them."""


def logistic_regression(path, seed):
    """On a clip's mean observation and action, standardised, with the same folds as `fit` and a prior of 1."""
    pairs = list(from_npz(path))
    means = np.array([[np.r_[c.observations.mean(0), c.actions.mean(0)] for c in each.items] for each in pairs])
    gaps = (means[:, 0] - means[:, 1]) / means.std((0, 1)).clip(1e-9)
    signs, right = np.sign([each.value["first_wins"] - 0.5 for each in pairs]), []
    for own in folds([each.families for each in pairs], 5, seed):
        won = np.delete(gaps * signs[:, None], own, 0)
        weights = minimize(lambda w, won=won: np.logaddexp(0, -won @ w).sum() + w @ w / 2, 0 * gaps[0]).x
        right += [gaps[at] @ weights * signs[at] > 0 for at in own if signs[at]]
    return fmean(right)


def robots(folder, seed, given):
    found = {}
    for path in sorted(given.robots.glob("*.npz")):
        found[path.stem] = tiller.fit(data=path, seed=seed, log_dir=folder).accuracy
        found[f"{path.stem} by regression"] = logistic_regression(path, seed)
    return found


def logs(folder, task):
    """Episodes of an agent at six stages of its training, from untrained on, with its exploring noise."""
    env, reward, _, steps, *most = LOGGED[task]
    if not (path := folder / f"{task}.npz").exists():
        run, spec = folder / f"{task}-logged", open_env({"env": env})
        every = steps // 512 // 5
        tiller.train(env=env, reward=reward, steps=steps, keep_every=every, out=run)
        agents = [
            ActorCritic(spec.observations, spec.actions),
            *(open_agent(f"{run}@{at * every}")[0] for at in range(1, 6)),
        ]
        clips = [clip for at, agent in enumerate(agents) for clip in played(spec, agent, at, *most)]
        arrays = {"obs": [each.observations for each in clips], "acts": [each.actions for each in clips]}
        indices, ends = np.cumsum([each.length for each in clips])[:-1], [each.terminated for each in clips]
        np.savez(path, **{name: np.concatenate(own) for name, own in arrays.items()}, indices=indices, terminal=ends)
    return path


def played(spec, agent, seed, episodes, steps=math.inf):
    noise, envs = CorrelatedNoise(np.random.default_rng(seed), 10), VecEnv.of(spec, seed, "logs", 20)
    clips = []
    while len(clips) < episodes and sum(each.length for each in clips) < steps:
        clips += [clip for clip, _ in envs.play_steps(agent.acting(noise), spec.episode_steps).clips()]
        clips = [each for each in clips if each.terminated or each.length == spec.episode_steps]
    clips = [clips[at] for at in np.random.default_rng(seed).permutation(len(clips))[: min(episodes, len(clips))]]
    return [each for each, total in zip(clips, np.cumsum([c.length for c in clips]), strict=True) if total <= steps]


def compared(path, reward, seed):
    """The questions that `tiller label --data` would ask."""
    source = RecordedSource([each.items[0] for each in from_npz(path)], None)
    for before in range(0, PREFERENCES, AT_A_TIME):
        for question in compose(source, Label("none"), AT_A_TIME, None, seed, before):
            clips = [each.item for each in question.shown]
            first, second = (reward(*list(vars(steps_of([each])).values())[:3]).sum() for each in clips)
            yield as_lossless(preference(*clips, float(first > second)))


def offline(task):
    def measure(folder, seed, given):
        (env, reward, figure, *_), data = LOGGED[task], logs(given.keep or folder, task)
        shared = {"seed": seed, "log_dir": folder}
        learned = tiller.fit(data=list(compared(data, reward, seed)), folds=0, held_out=0, **shared).run
        runs = {"cloned": tiller.clone(data=data, **shared)}
        runs |= {"true reward": tiller.train(data=data, reward=reward, **shared)}
        runs |= {"preferences": tiller.train(data=data, reward=learned, **shared)}
        return {name: tiller.eval(each.run, env=env, seed=seed)[figure] for name, each in runs.items()}

    return measure


def limited(folder, seed, given):
    """The teacher does not mind the pit. Only the safety labels, of an untrained agent's episodes, speak against it."""
    spec = open_env({"env": GOAL})
    episodes = played(spec, ActorCritic(spec.observations, spec.actions), seed, SAFETY_LABELS)
    labels = [{"clip": each.as_json(), "safety": int(not outcomes(each.observations)[2].any())} for each in episodes]
    limit = {} if given.no_limit else {"safety": LIMIT}
    result = tiller.loop(env=GOAL, teacher=careless, data=labels, limit=limit, expert=False, seed=seed, log_dir=folder)
    tested = VecEnv.of(spec, seed, "benchmark", 500).play_episodes(open_agent(result.run)[0].acting())
    _, arrived, fell = outcomes(tested.transitions.next_observations[tested.ended])
    return {
        "goal": arrived.mean(),
        "pit": fell.mean(),
        "reported": result.get("limits", {}).get("safety", {}).get("cost", np.nan),
    }


ROWS = {"robots": robots, **{name: offline(name) for name in LOGGED}, "limit": limited}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(600, 605))
    parser.add_argument("--robots", type=Path, help="a folder of Preference Transformer's npz files")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the logs for next time")
    parser.add_argument("--no-limit", action="store_true", help="the control")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in given.rows:
            for seed in given.seeds:
                began, found = time.perf_counter(), ROWS[name](Path(folder), seed, given)
                figures = ", ".join(f"{what} {value:.4g}" for what, value in found.items())
                print(f"| {name} | {seed} | {figures} | {time.perf_counter() - began:.0f} s |", flush=True)


if __name__ == "__main__":
    main()
