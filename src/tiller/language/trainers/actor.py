"""A language model in the policy loop: a reply is an episode, and a token is an action."""

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import psutil
import torch
from torch import Tensor, nn

from tiller import ranks
from tiller.feedback.messages import plain
from tiller.language.generation.description import describe
from tiller.language.generation.prompts import EncodedPrompt, answered, cut_in_a_chat
from tiller.language.generation.sampler import Samples, sample
from tiller.language.models.decoder import Decoder
from tiller.language.reward.terms import Batch, Progress, RewardTerm, mean_scores, total_reward
from tiller.training.batching import cycle
from tiller.training.rollout import Evaluation, Rollout
from tiller.training.seeds import seeded

SAMPLES_LOGGED = 4
MARGIN_FOR_FINISHING = 1.0
"""In standard deviations of the batch's rewards. With a mere tie, the last replies that finish teach nothing."""


def make_critic(decoder: Decoder, seed: int) -> nn.Module:
    """A small network on the policy's hidden states. No gradient flows back from it, so it cannot bend the policy."""
    torch.manual_seed(seed)
    width = decoder.model.get_output_embeddings().in_features
    output = nn.Linear(256, 1)
    nn.init.zeros_(output.weight)
    nn.init.zeros_(output.bias)
    critic = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 256), nn.GELU(), output, nn.Flatten(0))
    return critic.to(decoder.compute.device)


@dataclass(frozen=True)
class LanguageActor:
    policy: Decoder
    reference: Decoder
    critic: nn.Module | None
    tasks: Sequence[EncodedPrompt]
    rewards: Sequence[RewardTerm]
    batch_size: int
    group_size: int
    max_new_tokens: int
    temperature: float = 1.0
    unfinished_penalty: float = 0.0
    seed: int = 0
    judge: Sequence[RewardTerm] = ()
    steps: int = 0

    def collect(self, step: int) -> Rollout:
        tasks = [self.tasks[at] for at in cycle(len(self.tasks), self.batch_size, self.seed, step)]
        prompts, generator = [task.tokens for task in tasks], seeded(self.seed, "sampling", step)
        began = time.perf_counter()
        samples = sample(self.policy, prompts, self.group_size, self.max_new_tokens, self.temperature, generator)
        sampled = time.perf_counter()
        replies, columns = answered(tasks, samples)
        batch = Batch(replies, columns, Progress(step, self.steps, step * self.batch_size / len(self.tasks)))
        total = total_reward(self.rewards, batch)
        scores, skipped = total.scores, torch.tensor([score is None for score in total.scores])
        judged = total_reward(self.judge, batch).scores if self.judge else []
        scored = time.perf_counter()
        reference_log_probs = self._per_token(self.reference, samples, None)
        values = self._per_token(self.policy, samples, self.critic) if self.critic else None

        last = torch.arange(samples.mask.shape[1]) == samples.mask.sum(1, keepdim=True) - 1
        given, cut = torch.tensor([score or 0.0 for score in scores]), cut_in_a_chat(replies, samples)
        final_rewards = below_the_finished(given, cut, samples.stopped & ~skipped, self.group_size)
        final_rewards -= self.unfinished_penalty * ~samples.stopped
        by_term = {f"reward/{name}": own for name, own in total.by_term.items() if len(self.rewards) > 1}
        metrics = {
            **mean_scores({"reward": scores, **by_term, "judge": judged}),
            **({"skipped": float(skipped.double().mean())} if skipped.any() else {}),
            **total.metrics,
            **describe(samples),
            "tokens_per_second": int(samples.mask.sum()) / (sampled - began),
            "seconds_sample": sampled - began,
            "seconds_score": scored - sampled,
            "seconds_reference": time.perf_counter() - scored,
            "peak_memory_gb": peak_memory(self.policy.compute.device) / 1e9,
        }
        logged = range(0, len(replies), max(1, len(replies) // SAMPLES_LOGGED))[:SAMPLES_LOGGED]
        return Rollout(
            rewards=final_rewards[:, None] * last,
            mask=samples.mask,
            terminated=last,
            truncated=torch.zeros_like(last),
            log_probs=samples.log_probs,
            reference_log_probs=reference_log_probs,
            values=values,
            next_values=None if values is None else values.roll(-1, 1),
            group_size=self.group_size,
            whole_rows=True,
            skipped=skipped,
            inputs=samples.continuations,
            metrics=metrics,
            samples=[
                {"prompt": plain(replies[at].prompt), "reply": replies[at].in_words, "reward": scores[at]}
                | {name: values[at] for name, values in total.columns.items()}
                for at in logged
            ],
        )

    def evaluate(self, rollout: Rollout, steps: Tensor) -> Iterator[Evaluation]:
        numbered = torch.arange(rollout.mask.numel()).view_as(rollout.mask)
        wanted = (steps // rollout.mask.shape[1]).unique().tolist()
        for rows, counts in ranks.dealt(wanted, partial(self.policy.micro_batches, rollout.inputs)):
            scores = self.policy.score([rollout.inputs[row] for row in rows], self.temperature)
            kept = slice(None if counts else 0)
            values = self.critic(scores.hidden.detach())[kept] if self.critic else None
            places = numbered[rows][rollout.mask[rows]]
            yield Evaluation(places[kept], scores.log_probs[kept], scores.entropy[kept], values)

    @torch.no_grad()
    def _per_token(self, decoder: Decoder, samples: Samples, critic: nn.Module | None) -> Tensor:
        """The log-probability of each sampled token, or with a critic, the value before it."""
        found, every = torch.zeros_like(samples.log_probs), samples.continuations
        for rows, counts in ranks.dealt(range(len(every)), partial(decoder.micro_batches, every)):
            batch = [every[row] for row in rows]
            values = critic(decoder.hidden(batch)) if critic else decoder.score(batch, self.temperature).log_probs
            if counts:
                found[rows] = found[rows].masked_scatter(samples.mask[rows], values.cpu())
        return ranks.add_up(found)


def below_the_finished(rewards: Tensor, cut: Tensor, finished: Tensor, group_size: int) -> Tensor:
    """A reply that was cut earns less than the worst finished one of its group, or with no groups, of the batch.

    A reward sees only how it began, and would otherwise teach the policy never to finish.
    """
    by_group = rewards.where(finished, torch.inf).view(-1, group_size if group_size > 1 else len(rewards))
    worst = by_group.amin(1, keepdim=True).expand_as(by_group).flatten()
    return rewards.minimum(worst - MARGIN_FOR_FINISHING * rewards.std(correction=0)).where(cut, rewards)


def peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
