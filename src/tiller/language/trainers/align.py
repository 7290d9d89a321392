"""Reinforcement learning for a language model: REINFORCE, RLOO, GRPO or PPO, with a KL penalty."""

from statistics import fmean
from typing import Any

from tiller.errors import TillerError
from tiller.feedback.parsing.text import read_prompt
from tiller.feedback.reading.prompts import read_prompt_rows
from tiller.language.evaluation.periodic import open_evaluator
from tiller.language.generation.prompts import columns_of, prepare, reply_length
from tiller.language.reward.opening import open_for_run
from tiller.language.reward.terms import mean_scores, require_columns, usage_of
from tiller.language.trainers.actor import LanguageActor, make_critic
from tiller.language.trainers.setup import open_policy, reference_folder, tune
from tiller.runs.folder import Run
from tiller.settings.language import Align
from tiller.training import algorithms
from tiller.training.learner import Learner
from tiller.training.optimiser import Optimiser
from tiller.training.policy_loop import PolicyLoop

RATE, RATE_WITH_LORA = 3e-5, 7.5e-5
"""An adapter starts at 0, and a run of a few dozen updates would be over before it had moved."""
CRITIC_RATE = 1e-3


class Alignment:
    """A policy, its reference and its rewards, ready to train."""

    explores = False

    def __init__(self, settings: Align, run: Run) -> None:
        if settings.algo in ("rloo", "grpo") and settings.group_size < 2:
            raise TillerError(
                f"{settings.algo} compares replies to one prompt, so it needs a --group-size of at least 2"
            )
        if settings.kl_target and not settings.kl_beta:
            raise TillerError("--kl-target scales --kl-beta, which must therefore start above 0")
        rows = read_prompt_rows(run, [settings.prompts], vars(settings))
        prompts = [read_prompt(row) for row in rows]
        rewards, judge = (open_for_run(option, settings, run) for option in ("reward", "judge"))
        policy, settings = open_policy(settings, run, prompts, RATE_WITH_LORA if settings.lora_rank else RATE)
        length = reply_length(settings.chat, settings.max_seq_len)
        settings = run.decide(settings, max_new_tokens=length, epochs=2 if settings.algo == "ppo" else 1)
        assert settings.lr and settings.max_new_tokens and settings.epochs
        tasks = prepare(rows, policy.decoder, bool(settings.chat), settings.max_new_tokens, settings.max_seq_len)
        require_columns([*rewards, *judge], columns_of(tasks))

        algorithm = {
            "reinforce": algorithms.reinforce(),
            "rloo": algorithms.rloo(),
            "grpo": algorithms.grpo(settings.clip),
            "ppo": algorithms.ppo(clip=settings.clip),
        }[settings.algo]
        critic = make_critic(policy.decoder, settings.seed) if algorithm.needs_critic else None
        self.actor = LanguageActor(
            policy.decoder,
            policy.reference(reference_folder(settings.ref_model)),
            critic,
            tasks,
            rewards,
            settings.batch_size,
            settings.group_size,
            settings.max_new_tokens,
            settings.temperature,
            settings.unfinished_penalty,
            settings.seed,
            judge,
            settings.steps,
        )
        measures = {"reward": rewards, "judge": judge}
        self._evaluator = open_evaluator(settings, run, policy, self.actor.reference, measures, prompts)
        critic_group = [(critic.parameters(), CRITIC_RATE)] if critic else []
        optimiser = Optimiser((policy.parameters(), settings.lr), *critic_group, max_grad_norm=settings.max_grad_norm)
        self.learner = PolicyLoop(
            self.actor,
            algorithm,
            optimiser,
            settings.seed,
            settings.epochs,
            settings.minibatches,
            kl_beta=settings.kl_beta,
            kl_target=settings.kl_target,
        )
        self.total, self._policy, self._run = settings.steps, policy, run

    def train(self, learner: Learner) -> dict[str, Any]:
        position = tune(self._run, self._policy, learner, self.total, self._evaluator)

        metrics = self._run.read_log("metrics")
        span = max(1, len(metrics) // 10)
        shown = "reward", "judge", "kl", "length", "distinct", "stopped"
        return {
            **mean_scores(
                {f"{name}_at_start": [line.get(name) for line in metrics[:span]] for name in ("reward", "stopped")}
            ),
            **mean_scores({name: [line.get(name) for line in metrics[-span:]] for name in shown}),
            **({"skipped": skipped} if (skipped := fmean(line.get("skipped", 0) for line in metrics)) else {}),
            **(self._evaluator.figures() if self._evaluator else {}),
            **usage_of([*self.actor.rewards, *self.actor.judge]),
            **position.verdict,
            "steps": position.step,
            "seconds": position.seconds,
        }
