"""A language model in the policy loop: a reply is an episode, and a token is an action."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import psutil
import torch
from torch import Tensor, nn

from tiller import ranks
from tiller.console import notice_once
from tiller.feedback.messages import plain
from tiller.language.episodes.outcomes import metrics_of
from tiller.language.generation.attempts import OUTCOMES, Attempts, attempt
from tiller.language.generation.prompts import EncodedPrompt
from tiller.language.generation.sampler import Sampler, Samples, describe
from tiller.language.models.chat import Continuation
from tiller.language.models.decoder import Decoder, TokenScores
from tiller.language.reward.terms import Progress, ReplyBatch, RewardTerm, Total, mean_scores, total_reward
from tiller.language.trainers.curriculum import Curriculum
from tiller.monitoring.shortcuts import Shortcuts
from tiller.training.batching import cycle
from tiller.training.rollout import Evaluation, Rollout
from tiller.training.seeds import seeded

SAMPLES_LOGGED, MOSTLY_CUT = 4, 0.8
ENOUGH_DISAGREEING = 0.75
"""Of a batch's groups. To make up the last few would take a whole further draw."""
NEARLY_ALL_SOLVED = 0.9
"""Of the groups drawn. Past this, further draws would find little to learn."""
MARGIN_FOR_FINISHING = 0.25
"""In standard deviations of the batch's rewards. Much more teaches a policy to say as little as it can."""


def make_critic(decoder: Decoder, seed: int) -> nn.Module:
    """A small network on the policy's hidden states. No gradient flows back from it, so it cannot bend the policy."""
    torch.manual_seed(seed)
    width = decoder.model.get_output_embeddings().in_features
    output = nn.Linear(256, 1)
    nn.init.zeros_(output.weight)
    nn.init.zeros_(output.bias)
    critic = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 256), nn.GELU(), output, nn.Flatten(0))
    return critic.to(decoder.compute.device)


class Prefetch:
    """Draws the next update's first batch in another thread, while this update trains."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, initializer=ranks.channel_for_a_thread())
        self._begun: Future[Attempts] | None = None

    def begin(self, work: Callable[[], Attempts]) -> None:
        self._begun = self._thread.submit(work)

    def take(self) -> Attempts | None:
        """Wait for the batch and return it. It is None if none was begun, as in the first update after a start."""
        begun, self._begun = self._begun, None
        return begun.result() if begun else None

    def close(self) -> None:
        self._thread.shutdown()


class _Draw(NamedTuple):
    """One batch of prompts' replies, with their scores."""

    attempts: Attempts
    batch: ReplyBatch
    total: Total
    passed_over: list[float | None]
    """The last rewards of the prompts that rested."""


@dataclass
class LanguageActor:
    """The `Actor` of a language model. It samples groups of replies to its `tasks`, which its `rewards` score."""

    policy: Decoder
    sampler: Sampler
    reference: Decoder | None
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
    curriculum: Curriculum | None = None
    """Under a check, it passes over the prompts whose replies were all tied."""
    redraws: int = 0
    """Further batches that a step may draw, while too few groups disagree."""
    prefetch: Prefetch | None = None
    """Draws the first batch of the next step while this one is trained on."""
    shortcuts: Shortcuts | None = None

    def collect(self, step: int) -> Rollout:
        seconds = dict.fromkeys(("seconds_sample", "seconds_score"), 0.0)
        curriculum = deepcopy(self.curriculum)  # if a reward fails, the run is saved as it was before this step
        draws, judged = list[_Draw](), list[float | None]()
        with _timed(seconds, "seconds_sample"):
            early = self.prefetch.take() if self.prefetch else None
            self.sampler.refresh()
        for draw in self._draws(step, curriculum, seconds, early):
            if self.judge and not draws:  # before a further draw resets its environments
                with _timed(seconds, "seconds_score"):
                    judged = total_reward(self.judge, draw.batch).scores
            draws.append(draw)
        samples, first = Samples.joined([each.attempts.samples for each in draws]), draws[0]
        replies = [reply for each in draws for reply in each.batch.replies]
        scores = [score for each in draws for score in each.total.scores]
        self.curriculum = curriculum
        if self.prefetch and step + 1 < self.steps:
            self.prefetch.begin(partial(self._attempt, self._turn(step + 1, deepcopy(curriculum))[0], step + 1, 0))

        own_log_probs = samples.log_probs if self.sampler.is_exact else None
        reference_log_probs = values = None
        if self.reference:
            with _timed(seconds, "seconds_reference"):
                reference_log_probs = self._per_token(self.reference, samples)[0]
        if self.critic:
            own_log_probs, values = self._per_token(self.policy, samples, self.critic)

        last = torch.arange(samples.mask.shape[1]) == samples.mask.sum(1, keepdim=True) - 1
        given, cut = torch.tensor([score or 0.0 for score in scores]), torch.cat([each.attempts.cut for each in draws])
        skipped = torch.tensor([score is None for score in scores])
        if cut.double().mean() > MOSTLY_CUT and not self.tasks[0].world:  # episodes name their own limits
            notice_once("Most replies are cut, so the reward sees only their starts. --max-new-tokens gives more room.")
        wrong = curriculum.lowest if curriculum and curriculum.lowest < curriculum.highest else None
        final_rewards = below_the_finished(given, cut, samples.stopped & ~skipped, self.group_size, wrong)
        final_rewards -= self.unfinished_penalty * ~samples.stopped

        rested = [reward for each in draws for reward in each.passed_over] * self.group_size
        by_term = {
            f"reward/{name}": [score for each in draws for score in each.total.by_term[name]]
            for name in first.total.by_term
            if len(self.rewards) > 1
        }
        outcomes = first.batch.columns.get(OUTCOMES, []) if self.tasks[0].world else []
        metrics = {
            **mean_scores({"reward": scores + rested, **by_term, "judge": judged, "outcome": outcomes}),
            **({"skipped": float(skipped.double().mean())} if skipped.any() else {}),
            **({"prompts_drawn": len(draws) * self.batch_size, "retired": curriculum.retired} if curriculum else {}),
            **first.total.metrics,
            **describe(first.attempts.samples),
            **metrics_of(self.tasks[0].world, first.attempts.counts),
            "entropy": -float(samples.log_probs[samples.mask].mean()),
            "tokens_per_second": int(samples.mask.sum()) / seconds["seconds_sample"],
            **seconds,
            "peak_memory_gb": peak_memory(self.policy.compute.device) / 1e9,
        }
        count = len(first.batch.replies)
        shown = [
            {"prompt": plain(replies[at].prompt), "reply": replies[at].transcript, "reward": scores[at]}
            | {name: values[at] for name, values in first.total.columns.items()}
            for at in range(0, count, max(1, count // SAMPLES_LOGGED))[:SAMPLES_LOGGED]
        ]
        if self.shortcuts:
            texts = [reply.text for reply in first.batch.replies]
            metrics["shortcut"] = self.shortcuts.watch(texts, first.total.scores, self.group_size)
            if metrics["shortcut"] >= 1:
                shown[0]["shortcut"] = self.shortcuts.describe()
        return Rollout(
            rewards=final_rewards[:, None] * last,
            mask=samples.mask,
            terminated=last,
            truncated=torch.zeros_like(last),
            sampler_log_probs=samples.log_probs,
            trainer_log_probs=None if own_log_probs is None else own_log_probs.clone(),
            reference_log_probs=reference_log_probs,
            values=values,
            next_values=None if values is None else values.roll(-1, 1),
            is_stale=early is not None,
            group_size=self.group_size,
            whole_rows=True,
            skipped=skipped,
            actions=samples.tokens,
            inputs=samples.continuations,
            metrics=metrics,
            samples=shown,
        )

    def close(self) -> None:
        if self.prefetch:
            self.prefetch.close()
        self.sampler.close()

    def _turn(self, step: int, curriculum: Curriculum | None) -> tuple[list[int], float, list[float | None]]:
        """The prompts to draw next, the passes made over all of them, and the last rewards of those that rest."""
        if curriculum is None:
            return (
                cycle(len(self.tasks), self.batch_size, self.seed, step),
                step * self.batch_size / len(self.tasks),
                [],
            )
        passes, (numbers, passed_over) = curriculum.passes, curriculum.take(self.batch_size)
        return numbers, passes, passed_over

    def _attempt(self, numbers: Sequence[int], step: int, draw: int) -> Attempts:
        tasks, generator = [self.tasks[at] for at in numbers], seeded(self.seed, "sampling" + "+" * draw, step)
        return attempt(self.sampler, tasks, self.group_size, self.max_new_tokens, self.temperature, generator)

    def _draws(
        self, step: int, curriculum: Curriculum | None, seconds: dict[str, float], early: Attempts | None
    ) -> Iterator[_Draw]:
        size, drawn = self.group_size, list[list[float]]()
        for draw in range(1 + self.redraws):
            numbers, passes, passed_over = self._turn(step, curriculum)
            with _timed(seconds, "seconds_sample"):
                attempts = early if early and not draw else self._attempt(numbers, step, draw)
            with _timed(seconds, "seconds_score"):
                batch = ReplyBatch(attempts.replies, attempts.columns, Progress(step, self.steps, passes))
                total = total_reward(self.rewards, batch)
            yield _Draw(attempts, batch, total, passed_over)
            if not curriculum:
                return
            scores = (total.scores[at : at + size] for at in range(0, len(total.scores), size))
            groups = [[each for each in group if each is not None] for group in scores]
            curriculum.note(numbers, groups)
            drawn += groups
            disagreeing, solved = sum(len(set(group)) > 1 for group in drawn), sum(map(curriculum.is_solved, drawn))
            if disagreeing >= ENOUGH_DISAGREEING * self.batch_size or solved >= NEARLY_ALL_SOLVED * len(drawn):
                return

    def evaluate(self, rollout: Rollout, steps: Tensor) -> Iterator[Evaluation]:
        """The `steps` of a row are its first ones."""
        width = rollout.mask.shape[1]
        lengths = Counter((steps // width).sort().values.tolist())
        inputs = {row: rollout.inputs[row].first(length) for row, length in lengths.items()}
        for rows, counts, scores in self._scored(self.policy, inputs):
            kept = slice(None if counts else 0)
            values = self.critic(scores.hidden.detach())[kept] if self.critic and torch.is_grad_enabled() else None
            numbers = torch.cat([row * width + torch.arange(lengths[row]) for row in rows])
            balancing = (torch.zeros_like(scores.log_probs) + scores.balancing)[kept]
            yield Evaluation(numbers[kept], scores.log_probs[kept], values=values, extra_loss=balancing)

    def _scored(
        self, decoder: Decoder, inputs: Mapping[int, Continuation]
    ) -> Iterator[tuple[list[int], bool, TokenScores]]:
        """This rank's micro-batches: their rows, whether they count, and their scores."""
        with decoder.sharing(list(inputs.values())) as shared:
            for rows, counts in ranks.share_out(list(inputs), partial(shared.cut, parts=lambda row: [inputs[row]])):
                yield rows, counts, shared.score([inputs[row] for row in rows], self.temperature)

    @torch.no_grad()
    def _per_token(self, decoder: Decoder, samples: Samples, critic: nn.Module | None = None) -> tuple[Tensor, Tensor]:
        """The log-probability of each sampled token, and with a critic, the value before it."""
        found = samples.log_probs.new_zeros(2, *samples.mask.shape)
        for rows, counts, scores in self._scored(decoder, dict(enumerate(samples.continuations))):
            both = torch.stack([scores.log_probs, critic(scores.hidden) if critic else scores.log_probs])
            if counts:
                found[:, rows] = found[:, rows].masked_scatter(samples.mask[rows], both.cpu())
        log_probs, values = ranks.add_up(found)
        return log_probs, values


@contextmanager
def _timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    seconds[name] = seconds.get(name, 0.0) + time.perf_counter() - began


def below_the_finished(
    rewards: Tensor, cut: Tensor, finished: Tensor, group_size: int, wrong: float | None = None
) -> Tensor:
    """Marks down the replies that were cut, until on average they trail the finished ones of their groups.

    A reward sees only how such a reply began, and would otherwise teach the policy never to finish. Under a check it
    earns what a `wrong` answer does, so that giving up quickly is no better than trying.
    """
    shape = -1, group_size if group_size > 1 else len(rewards)
    scores, is_cut, is_whole = (each.view(shape) for each in (rewards, cut, finished))
    if wrong is not None:
        return scores.masked_fill(is_cut & is_whole.any(1, keepdim=True), wrong).flatten()
    if not (is_mixed := is_cut.any(1) & is_whole.any(1)).any():
        return rewards
    cuts, wholes = is_cut.sum(1), is_whole.sum(1)
    leads = (scores * is_cut).sum(1) / cuts - (scores * is_whole).sum(1) / wholes
    pairs = (cuts * wholes)[is_mixed]
    lead = (leads[is_mixed] * pairs).sum() / pairs.sum()
    spread = float(rewards.std(correction=0)) or 1.0  # where all tie, finishing still wins
    return rewards - cut * (lead.clamp(min=0) + MARGIN_FOR_FINISHING * spread)


def peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
