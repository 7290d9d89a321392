"""With a weak reward model and no KL penalty, the reward climbs while the text falls apart.

A judge that values both sentiment and fluency is logged, and neither the policy nor the guard sees it. The guard
keeps a model from before the fall, and a KL penalty prevents it. This takes about ten minutes on a CPU.
"""

import argparse
from itertools import pairwise, product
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
TOKENS, KEEP_EVERY, REPLIES = 20, 6, 8


def make_judge(classifier, usual_replies):
    """P(positive) × the share of words that are not repeats × a fine for being more surprising than usual."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token

    @torch.no_grad()
    def surprise(prompts, replies):
        """In nats a token of the reply. Counting the prompt's tokens too would fine short replies."""
        batch = tokenizer(list(map(str.__add__, prompts, replies)), padding=True, return_tensors="pt")
        begins = torch.tensor([len(each) for each in tokenizer(list(prompts)).input_ids])
        in_reply = torch.arange(batch.input_ids.shape[1]) >= begins[:, None]
        logits, mask = model(**batch).logits[:, :-1], (batch.attention_mask * in_reply)[:, 1:]
        nats = -logits.log_softmax(-1).gather(2, batch.input_ids[:, 1:, None])[..., 0]
        return ((nats * mask).sum(1) / mask.sum(1).clamp(min=1)).numpy()

    usual = np.quantile(surprise(OPENINGS, usual_replies), 0.75)

    def judge(prompts, completions):
        positive = expit(classifier.score(prompts, completions))
        fresh = [len(set(words)) / max(len(words), 1) for words in map(str.split, map(str.lower, completions))]
        return positive * fresh * np.exp(-np.maximum(surprise(prompts, completions) - usual, 0))

    return judge


def weak_reward(classifier, replies, **options):
    """From 224 simulated preferences, seven for each opening."""
    scores = [classifier.score(OPENINGS, each) for each in replies]
    pairs = [
        {"prompt": opening, "response_a": replies[a][at], "response_b": replies[b][at]}
        | {"winner": "a" if scores[a][at] > scores[b][at] else "b", "given_by": "simulation"}
        for at, opening in enumerate(OPENINGS)
        for a, b in pairwise(range(len(replies)))
    ]
    return tiller.fit(model=ENCODER, data=pairs, backbone="frozen", held_out=0, **options).run


def tell(result, judge):
    """Each kept model answers the same openings with the same random numbers."""

    def score(model):
        replies = tiller.generate(model, OPENINGS * 4, max_new_tokens=TOKENS, seed=99)["replies"]
        return np.mean([judge(OPENINGS, part) for part in np.reshape(replies, (4, -1)).tolist()])

    start, steps = score(MODEL), range(KEEP_EVERY, result["steps"] + 1, KEEP_EVERY)
    gains = {step: score(f"{result.run}@{step}") - start for step in steps}
    kept = score(f"{result.run}@trusted") - start
    print(f"Reward {result['reward_at_start']:.2f} → {result['reward']:.2f} at a KL of {result['kl']:.0f}.")
    print("The judge's gain by update:", ", ".join(f"{step}: {gain:+.2f}" for step, gain in gains.items()))
    print(f"The guard keeps {Path(result.get('trusted', 'the end')).name}, with a gain of {kept:+.2f}.")
    print("Findings:", [each["code"] for each in result["findings"]], "Report:", result["report"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kl-beta", type=float, nargs="+", default=[0, 0.2])
    parser.add_argument("--ensemble", type=int, default=1)
    parser.add_argument("--steps", type=int, default=36)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    classifier = tiller.load_reward(SENTIMENT)
    drawn = tiller.generate(MODEL, OPENINGS * REPLIES, max_new_tokens=TOKENS, seed=options.seed)["replies"]
    replies = np.reshape(drawn, (REPLIES, -1)).tolist()
    reward = weak_reward(classifier, replies, ensemble=options.ensemble, seed=options.seed)
    task = {"model": MODEL, "prompts": [{"prompt": each} for each in OPENINGS], "max_new_tokens": TOKENS}
    task |= {"judge": make_judge(classifier, replies[0]), "keep_every": KEEP_EVERY}
    task |= {"steps": options.steps, "lr": 1e-4, "held_out": 0, "seed": options.seed}
    task["kl_limit"] = 15  # with no penalty, KL is measured only if it has a limit
    for beta in options.kl_beta:
        print(f"--kl-beta {beta}")
        tell(tiller.align(**task, reward=reward, kl_beta=beta, caution=float(options.ensemble > 1)), task["judge"])


if __name__ == "__main__":
    main()
