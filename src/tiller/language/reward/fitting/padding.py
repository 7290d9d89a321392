"""Keeping a reward from favouring padding, repetition and empty replies.

People often prefer the longer reply, and seldom judge one that was padded. So nothing in their feedback says that
empty words are worthless, and a policy will find that out. Here some replies are padded, and a penalty is fitted that
makes them lose, while it moves the scores of real replies as little as it can.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, pairwise, zip_longest

import torch
from torch import Tensor

from tiller.feedback.records import Reply
from tiller.language.reward.readout import PaddingPenalty
from tiller.maths.lbfgs import minimise

FILLERS = (
    "I hope that this is of some use to you.",
    "Of course, it all depends.",
    "Anyway, that is more or less the idea.",
    "It is worth keeping in mind that every situation is different.",
    "Many factors can play a role here, and it is important to consider each of them carefully.",
    "In conclusion, the answer is what was stated above.",
    "Different people will naturally see the matter in different ways.",
    "Let me just add a few more words before I finish.",
    "All things considered, and generally speaking, it is what it is.",
    "Needless to say, nothing is ever entirely simple.",
    "As mentioned earlier, these are some things to think about.",
    "At the end of the day, the subject is a broad one with many sides to it.",
    "Feel free to ask if you would like to hear anything else.",
    "Basically, in a sense, you could sort of look at it like that.",
    "Thank you for taking the time to read this message.",
    "Various other aspects exist too, which I will not go into right now.",
)
"""`audit` pads with other sentences, so that it tests the penalty on words that it has not met."""
REPLIES_PADDED, LONGEST_PADDED = 48, 800
MARGIN, LINEAR_MARGIN = 1.25, 0.25
"""What a padded reply should lose by, in standard deviations of the score. A linear penalty moves every reply."""
CLEARANCE = 0.5
"""How far real replies should stay from being charged, so that most that the fit never saw go free too."""
WEIGHT_OF_REAL_REPLIES, PRECISION = 3.0, 0.03
ITERATIONS = 200
COST_OF_BLANK_LINES = 0.25
"""In standard deviations of the score, times the logarithm of their number."""


def without_blank_lines(reply: Reply) -> tuple[Reply, int]:
    """Strip blank lines from a reply's ends, and leave one at most between paragraphs.

    Returns:
        The reply, and how many of its blank lines were needless. Two in a row are allowed, as code has them.
    """
    lines = reply.text.split("\n")
    filled = [at for at, line in enumerate(lines) if line.strip()] or [0]
    gaps = [later - earlier - 1 for earlier, later in pairwise(filled)]
    at_the_ends = filled[0] + len(lines) - 1 - filled[-1]
    text = "".join("\n" * min(gap + 1, 2) + lines[at] for gap, at in zip([-1, *gaps], filled, strict=True))
    return replace(reply, text=text), max(0, at_the_ends - 1) + sum(max(0, gap - 2) for gap in gaps)


def padded_copies(replies: Sequence[Reply]) -> dict[Reply, list[Reply]]:
    """For some replies, to as many prompts as can be: copies with filler after them, and one that says it all twice.

    Unless the feedback has judged an empty reply, there is an empty copy too. The replies are picked by their keys, so
    that a refit on more data finds most of them in the cache.
    """
    knows_empty = any(not each.in_words.strip() for each in replies)
    by_prompt: dict[str, list[Reply]] = defaultdict(list)
    for reply in sorted(replies, key=lambda each: (each.length > LONGEST_PADDED, each.key)):
        if reply.text.strip():
            by_prompt[reply.family].append(reply)
    in_turn = (reply for layer in zip_longest(*by_prompt.values()) for reply in layer if reply)
    copies = {}
    for reply in islice(in_turn, REPLIES_PADDED):
        rng = random.Random(reply.key)
        first, second, third = rng.sample(FILLERS, 3)
        endings = [first, f"{second} {third}", reply.text.strip()]
        copies[reply] = [replace(reply, text=reply.text + rng.choice("  \n") + ending) for ending in endings]
        copies[reply] += [] if knows_empty else [Reply(reply.prompt, "")]
    return copies


def fit_penalty(
    penalty: PaddingPenalty, real: Tensor, originals: Tensor, copies: Tensor, gains: Tensor, unit: float
) -> None:
    """`gains` are what each of the `copies` scores above its original, and `unit` is the scores' standard deviation.

    With u = w·x + b, minimise c·mean(harm²) + mean(max(0, gain + margin − rise in u)²) + λ·‖w‖². The harm to a real
    reply is max(0, u + clearance), or for a linear penalty u itself.
    """
    # Its valley is so flat that in float32 the search stops at a point that moves with the features' last bits.
    real, originals, copies, gains = (each.double() for each in (real, originals, copies, gains))
    needed = gains / unit + (LINEAR_MARGIN if penalty.linear else MARGIN)
    rises = copies - originals if penalty.linear else copies

    def objective(values: Tensor) -> tuple[Tensor, Tensor]:
        free = values.requires_grad_()
        weight, bias = free[:-1], free[-1]
        on_real = real @ weight + bias
        harm = on_real if penalty.linear else (on_real + CLEARANCE).relu()
        shortfall = (needed - rises @ weight - (0 if penalty.linear else bias)).relu()
        loss = WEIGHT_OF_REAL_REPLIES * harm.square().mean() + shortfall.square().mean() + PRECISION * weight @ weight
        return loss, torch.autograd.grad(loss, free)[0]

    solution = unit * minimise(objective, real.new_zeros(real.shape[1] + 1), ITERATIONS).float()
    penalty.weight, penalty.bias = solution[:-1].clone(), solution[-1].clone()
