"""What each kind of simulated feedback teaches on the 6×6 grid, beside the same feedback shuffled.

Episodes have a fixed length. If they ended at the goal, any reward that costs something would lead there, and even
the shuffled control could pass.
"""

import argparse
import random
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

import tiller
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.reward.random_play import open_simulation
from tiller.feedback.formats.lossless import as_lossless
from tiller.feedback.records import ITEMS_JUDGED, Judgement
from tiller.gridworld.teacher import DESCRIPTIONS, Walker

GRID, OPTIONS = "tiller/GridWorld-v0", {"fixed_length": True, "max_steps": 30}


def shuffled(judgements: list[Judgement], spec: EnvSpec, seed: int) -> list[Judgement]:
    """Verdicts go to other items, and items change places. A demonstration becomes a walk at random."""
    rng = random.Random(seed)
    if judgements[0].kind == "demonstration":
        walker = Walker(spec.hooks.exact, 0.95, np.random.default_rng(seed))
        walks = (walker.walk(rng.choice(spec.hooks.starts()), spec.step_limit, best=False).item for _ in judgements)
        return [replace(each, items=(walk,)) for each, walk in zip(judgements, walks, strict=True)]
    values = rng.sample([each.value for each in judgements], len(judgements))
    return [
        replace(each, items=tuple(rng.sample(each.items, len(each.items))), value=value)
        for each, value in zip(judgements, values, strict=True)
    ]


def regret(judgements: list[Judgement], seed: int) -> float:
    """Of Q-learning on the learned reward, under the teacher's."""
    shared = {"env": GRID, "env_option": OPTIONS, "seed": seed}
    with tempfile.TemporaryDirectory() as folder:
        rows = list(map(as_lossless, judgements))
        reward = tiller.fit(data=rows, describe=DESCRIPTIONS, held_out=0, out=Path(folder, "reward"), **shared).run
        return tiller.train(
            algo="q-learning", reward=reward, random_starts=True, out=Path(folder, "policy"), **shared
        ).regret


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", type=int, default=280)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--kinds", nargs="+", default=[*ITEMS_JUDGED, "mix"])
    options, spec = parser.parse_args(), EnvSpec(GRID, OPTIONS)
    print("| Kind | Regret, median (worst) | Shuffled, median (best) |\n|---|---|---|")
    for kind in options.kinds:
        sound, control = [], []
        for seed in range(options.seeds):
            judged = open_simulation(spec, 0.95, seed).feedback(
                list(ITEMS_JUDGED) if kind == "mix" else [kind], options.labels
            )
            sound.append(regret(judged, seed))
            control.append(np.nan if kind == "mix" else regret(shuffled(judged, spec, seed), seed))
        print(
            f"| {kind} | {median(sound):.3f} ({max(sound):.3f}) | {median(control):.2f} ({min(control):.2f}) |",
            flush=True,
        )


if __name__ == "__main__":
    main()
