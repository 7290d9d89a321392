"""Store one small thing of each kind, for every later release to open: python tests/stored/make.py format-N.

Run it once when a format changes, and never change an archive that is there.
"""

import json
import os
import shutil
import sys
import tempfile
from itertools import pairwise, permutations
from pathlib import Path

GRID = "tiller/GridWorld-v0"
LENGTHS = {"table": 2000, "network": 400, "align": 2, "soft-actor": 300}


def readings():
    """What the things in the current folder say."""
    import tiller

    step = [[2, 2], [5, 4]], [0, 0], [[2, 3], [5, 5]]
    pooled = {
        name: tiller.load_reward(name, precision="float32").score(["a"] * 3, [" good", " bad", " good good good good"])
        for name in ["pooled-reward"]
        if Path(name).exists()  # since format 2
    }
    pooled |= {
        name: tiller.load_reward(name, precision="float32").score(["xy qz?"] * 2, ["xy qz good", "kj jq good"])
        for name in ["topical-reward"]
        if Path(name).exists()  # since format 3 of reward models
    }
    soft = {name: tiller.load_policy(name).act([1, 0, 0.5]).tolist() for name in ["soft-actor"] if Path(name).exists()}
    soft |= {
        name: tiller.load_reward(name).objectives([[0, 0]] * 2, [[0.1], [0.9]], [[0.1, 0], [0.9, 0]])["safety"].tolist()
        for name in ["recorded-reward"]
        if Path(name).exists()  # since format 3 of agents' rewards
    }
    return (
        pooled
        | soft
        | {
            "text_reward": tiller.load_reward("text-reward", precision="float32").score(["a", "a"], [" good", " bad"]),
            "grid_reward": tiller.load_reward("grid-reward").score(*step).tolist(),
            "pole_reward": tiller.load_reward("pole-reward").score([[0, 0, 0.1, 0]], [1], [[0, 0, 0.2, 0]]).tolist(),
            "table": [tiller.load_policy("table").act([row, 4]) for row in range(5)],
            "network": tiller.load_policy("network").act([1, 0, 0.5]).tolist(),
            "align": tiller.generate("align", "the film", temperature=0, precision="float32")["replies"],
        }
    )


def make():
    import tiny

    import tiller

    shutil.move(tiny.build_all(Path(tempfile.mkdtemp()))["gpt2"], "base")
    others = [{"response": " good", "rating": 4}, {"response": " bad", "label": "bad"}, {"ranking": [" a", " b", " c"]}]
    tiller.import_feedback(tiny.pairs(30) + others, store="feedback.db", labeller="tiny", given_by="simulation")
    tiller.undo("feedback.db", last=1)
    tiller.export("feedback.db", out="export.jsonl")
    tiller.export("feedback.db", out="export.csv")
    text = {"model": "base", "precision": "float32"}
    tiller.fit(**text, data="feedback.db", backbone="frozen", ensemble=2, head="classifier", out="text-reward")
    tiller.fit(**text, data="feedback.db", backbone="frozen", ensemble=2, out="pooled-reward")
    topics = [f"{first} {second}" for first, second in permutations(["xy", "qz", "kj", "jq", "zx", "yk"], 2)]
    answers = [{"prompt": f"{each}?", "chosen": f"{each} good", "rejected": f"{each} bad"} for each in topics]
    tiller.fit(**text, data=answers, backbone="frozen", held_out=0, out="topical-reward")
    tiller.align(**text, prompts=tiny.prompts(4), reward="text-reward", lora_rank=1, steps=2, out="align")
    tiller.fit(env=GRID, simulate=100, out="grid-reward")
    tiller.fit(env="CartPole-v1", simulate=30, epochs=2, out="pole-reward")
    tiller.train(env=GRID, algo="q-learning", reward="grid-reward", steps=LENGTHS["table"], out="table")
    tiller.train(env="Pendulum-v1", envs=4, rollout_steps=50, steps=LENGTHS["network"], out="network")
    tiller.train(env="Pendulum-v1", network=[8], steps=LENGTHS["soft-actor"], out="soft-actor")
    clips = [{"observations": [[0, 0], [at / 20, 0]], "actions": [[at / 20]]} for at in range(20)]
    rows = [{"chosen": faster, "rejected": slower} for slower, faster in pairwise(clips)]
    rows += [{"clip": clip, "safety": int(at < 15)} for at, clip in enumerate(clips)]
    tiller.fit(data=rows, held_out=0, epochs=2, out="recorded-reward")
    Path("readings.json").write_text(json.dumps(readings()))
    for file in list(Path().rglob("*")):
        if file.suffix in (".html", ".png", ".md"):
            file.unlink()
        elif file.suffix == ".json":  # so that it opens anywhere
            file.write_text(file.read_text().replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path.append(str(here.parent))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        make()
        shutil.make_archive(str(here / sys.argv[1]), "zip")
