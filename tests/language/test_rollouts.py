from dataclasses import replace

import pytest
import tiny
import torch
from torch.testing import assert_close

from tiller.errors import RewardError
from tiller.feedback.files.rows import Row
from tiller.feedback.records import Reply
from tiller.language.generation.prompts import prepare
from tiller.language.generation.sampler import LocalSampler, repetition
from tiller.language.models.trainable import TrainableModel
from tiller.language.reward.functions import function_scorer
from tiller.language.reward.terms import ReplyBatch, RewardTerm, Scored, total_reward
from tiller.language.trainers.actor import LanguageActor, make_critic
from tiller.maths.kl import penalised_rewards
from tiller.training import algorithms
from tiller.training.optimiser import Optimiser
from tiller.training.policy_loop import PolicyLoop


def actor_of(name, compute=tiny.CPU):
    policy = TrainableModel(name, compute, 0, 0)
    policy.decoder.encoder.stop_tokens += range(100, 130)
    tasks = prepare([Row("test", cells) for cells in tiny.prompts(4)], policy.decoder, False, 6, None)
    length = RewardTerm("length", lambda batch: Scored([1.0 + len(reply.text) for reply in batch.replies]))
    return LanguageActor(
        policy.decoder,
        LocalSampler(policy.decoder),
        policy.reference(None),
        make_critic(policy.decoder, 0),
        tasks,
        [length],
        4,
        8,
        6,
    )


def test_rewards_sum_to_the_score_less_the_kl_at_every_length(models):
    actor = actor_of(models["gpt2"])
    with torch.no_grad():
        actor.reference.model.transformer.wpe.weight.mul_(2)
    rollout = actor.collect(0)
    assert {1, 3, 6} <= set(rollout.mask.sum(1).tolist())
    rewards = penalised_rewards(
        rollout.rewards, rollout.trainer_log_probs, rollout.reference_log_probs, rollout.mask, 0.3
    )
    scores = torch.tensor([1.0 + len(actor.policy.encoder.text(each.prompt, each.reply)) for each in rollout.inputs])
    divergence = actor.policy.reply_log_probs(rollout.inputs) - actor.reference.reply_log_probs(rollout.inputs)
    assert divergence.abs().mean() > 0.1
    assert_close(rewards.sum(1), scores - 0.3 * divergence, atol=1e-4, rtol=0)
    assert not rewards[~rollout.mask].any()


@pytest.mark.parametrize("algorithm", [algorithms.rloo(), algorithms.ppo()])
def test_the_token_budget_does_not_change_the_gradient(models, algorithm):
    gradients = []
    for budget in 4, 512:
        actor = actor_of(models["llama"], replace(tiny.CPU, token_budget=budget))
        rollout, optimiser = actor.collect(0), Optimiser((actor.policy.model.parameters(), 0.1), max_grad_norm=0)
        steps = rollout.mask.flatten().nonzero()[:, 0]
        PolicyLoop(actor, algorithm, optimiser).accumulate_gradient(rollout, steps, *algorithm.advantage(rollout), True)
        gradients.append([weight.grad.to_dense() for weight in optimiser.weights])
    assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_repetition_by_hand():
    assert [repetition(tokens) for tokens in ([1, 2], [1, 2, 3, 4], [1, 2, 1, 2, 1, 2])] == [0, 0, 0.5]


@pytest.mark.parametrize(
    ("answer", "complaint"), [([1.0], "1 scores for 2"), (None, "a number for each"), ([0, float("nan")], "'second'")]
)
def test_a_function_that_returns_nonsense_is_named(answer, complaint):
    term = RewardTerm("mine", function_scorer(lambda prompts, completions: answer, "mine"))
    with pytest.raises(RewardError, match=f"mine .*{complaint}"):
        total_reward([term], ReplyBatch([Reply("", "first"), Reply("", "second")]))
