"""With a weak reward model and no KL penalty, the reward climbs while the text falls apart.

A judge that values both sentiment and fluency is logged, and neither the policy nor the guard sees it. The guard
keeps a model from near the judge's peak, and a KL penalty prevents the fall. This takes about ten minutes on a CPU.
"""

import argparse
import json
from itertools import combinations, product
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit
from transformers import AutoModelForCausalLM, AutoTokenizer

import tiller

MODEL, ENCODER = "distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SUBJECTS = "The film", "This movie", "The acting", "The plot", "The ending", "The script", "The music", "The sequel"
OPENINGS = [f"{subject} {verb}" for subject, verb in product(SUBJECTS, ("is", "was", "feels", "seemed"))]
TOKENS = 20


def make_judge(classifier, usual_replies):
    """P(positive) × the share of words that are not repeats × a fine for being more surprising than usual."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token

    @torch.no_grad()
    def surprise(prompts, replies):
        batch = tokenizer(list(map(str.__add__, prompts, replies)), padding=True, return_tensors="pt")
        logits, mask = model(**batch).logits[:, :-1], batch.attention_mask[:, 1:]
        nats = -logits.log_softmax(-1).gather(2, batch.input_ids[:, 1:, None])[..., 0]
        return ((nats * mask).sum(1) / mask.sum(1)).numpy()

    usual = np.quantile(surprise(OPENINGS, usual_replies), 0.75)

    def judge(prompts, completions):
        positive = expit(classifier.score(prompts, completions))
        fresh = [len(set(words)) / max(len(words), 1) for words in map(str.split, map(str.lower, completions))]
        return positive * fresh * np.exp(-np.maximum(surprise(prompts, completions) - usual, 0))

    return judge


def weak_reward(classifier, replies, **options):
    """From 96 simulated preferences, three for each opening."""
    scores = [classifier.score(OPENINGS, each) for each in replies]
    pairs = [
        {"prompt": opening, "response_a": replies[a][at], "response_b": replies[b][at]}
        | {"winner": "a" if scores[a][at] > scores[b][at] else "b", "given_by": "simulation"}
        for at, opening in enumerate(OPENINGS)
        for a, b in combinations(range(len(replies)), 2)
    ]
    return tiller.fit(model=ENCODER, data=pairs, backbone="frozen", held_out=0, **options).run


def tell(result):
    """One update's judgement is noisy, so the gain is read from Gao et al.'s (2023) curve, a parabola in √KL."""
    log = [json.loads(line) for line in Path(result.run, "metrics.jsonl").read_text().splitlines()]
    distance = np.sqrt([max(line["kl"], 0) for line in log])
    curve = np.polynomial.Polynomial.fit(distance, [line["judge"] for line in log], 2)
    gains = curve(distance) - curve(0)
    # Line n + 1 describes the model after n updates.
    kept, end = gains[log[-1].get("trusted", -1)] / gains.max(), gains[-1] / gains.max()
    print(f"Reward {result['reward_at_start']:.2f} → {result['reward']:.2f} at a KL of {result['kl']:.0f}.")
    print(f"The judge's best gain is {gains.max():.2f}; the guard keeps {kept:.0%}, and the end {end:.0%}.")
    print("Findings:", [each["code"] for each in result["findings"]], "Report:", result["report"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kl-beta", type=float, nargs="+", default=[0, 0.05])
    parser.add_argument("--ensemble", type=int, default=1)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    classifier = tiller.load_reward(SENTIMENT)
    drawn = tiller.generate(MODEL, OPENINGS * 3, max_new_tokens=TOKENS, seed=options.seed)["replies"]
    replies = np.reshape(drawn, (3, -1)).tolist()
    reward = weak_reward(classifier, replies, ensemble=options.ensemble, seed=options.seed)
    task = {"model": MODEL, "prompts": [{"prompt": each} for each in OPENINGS], "max_new_tokens": TOKENS}
    task |= {"judge": make_judge(classifier, replies[0]), "steps": options.steps, "lr": 1e-4, "seed": options.seed}
    for beta in options.kl_beta:
        print(f"--kl-beta {beta}")
        tell(tiller.align(**task, reward=reward, kl_beta=beta, caution=float(options.ensemble > 1)))


if __name__ == "__main__":
    main()
