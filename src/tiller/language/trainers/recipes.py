"""What `align` does where the user says nothing: by the kind of reward, the model, and the algorithm's paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from tiller.console import notice
from tiller.errors import TillerError
from tiller.language.evaluation.comparison import Measures, Replies, SamplingOptions
from tiller.language.generation.prompts import EncodedPrompt, reply_length
from tiller.language.models.decoder import Decoder
from tiller.language.reward.terms import Progress, RewardTerm
from tiller.runs.folder import Run
from tiller.settings.language import Align
from tiller.training import algorithms
from tiller.training.batching import cycle

FOR_A_MODEL = {"algo": "rloo", "kl_beta": 0.05, "batch_size": 8, "group_size": 4, "step_kl": 0.03}
"""A fitted reward can be gamed, so the policy is held near its reference."""
KL_BRAKE = 2.5
"""It keeps KL under the guard's limit, which is 3.5 in the same unit."""
FOR_A_CHECK = {"algo": "grpo", "kl_beta": 0.0, "batch_size": 8, "group_size": 8, "step_kl": 0.12}
FOR_SHORT_ANSWERS, SHORT = {"batch_size": 16, "group_size": 16, "step_kl": 0.06, "redraws": 2}, 6
"""Replies of fewer tokens are mostly equal, and equal ones cost no more than one."""
FOR_FEW_CHOICES, FEW_NATS = {"batch_size": 12, "group_size": 16, "step_kl": 0.1}, 3
"""So are longer replies with less entropy, such as tool calls."""
KL_BETA_FOR_FEW_CHOICES = 0.2
"""Their whole KL is a nat or two. A lighter penalty would let them settle before the reward knows what is right."""
ROOM_FOR_SHORT_ANSWERS = 32
"""The sampler keeps more replies together if they cannot be long."""
CHAT_TEMPERATURE, LOWEST_TEMPERATURE = 0.7, 0.6
TRIAL_PROMPTS, TRIAL_REPLIES, MOST_LEVELS = 8, 3, 6
PRINTED = (
    *("algo", "scale_advantages", "kl_beta", "temperature", "max_new_tokens"),
    *("batch_size", "group_size", "redraws", "lr", "step_kl"),
)


@dataclass(frozen=True)
class Preset:
    """A variant of GRPO."""

    clip: float = 0.2
    clip_high: float | None = None
    scale_advantages: algorithms.Scale = "group"
    ratio: Literal["token", "sequence"] = "token"
    mean_over: Literal["tokens", "replies", "the limit"] = "tokens"
    caps_the_ratio: bool = False


PRESETS = {
    "grpo": Preset(),
    "dapo": Preset(clip_high=0.28),
    "dr-grpo": Preset(scale_advantages="none", mean_over="the limit"),
    "gspo": Preset(3e-4, 4e-4, ratio="sequence", mean_over="replies"),
    "cispo": Preset(clip_high=4.0, caps_the_ratio=True),
}


def require_consistent(settings: Align) -> None:
    if settings.algo:
        settings.require_applicable("algo", settings.algo, f"--algo {settings.algo}")
    if settings.algo not in ("reinforce", "ppo") and settings.group_size == 1:
        name = settings.algo or "the default algorithm"
        raise TillerError(f"{name} compares replies to one prompt, so it needs a --group-size of at least 2")
    if settings.sample_ahead and not settings.sampler:
        raise TillerError("--sample-ahead needs a --sampler, which can draw while this process trains")
    if settings.sample_ahead and settings.tool_timeout == 0:
        raise TillerError("--sample-ahead plays episodes in another thread, which --tool-timeout 0 rules out")
    if settings.kl_target and settings.kl_beta == 0:
        raise TillerError("--kl-target scales --kl-beta, which must therefore start above 0")


def room_for(settings: Align) -> int:
    """The most tokens that a reply may come to have."""
    return settings.max_new_tokens or reply_length(settings.chat, settings.max_seq_len)


def with_defaults(
    settings: Align,
    run: Run,
    rate_is_given: bool,
    decoder: Decoder,
    tasks: Sequence[EncodedPrompt],
    rewards: Sequence[RewardTerm],
) -> Align:
    """Every choice is recorded in the run, so a resumed one makes none again."""
    given = settings
    settings = run.decide(settings, temperature=temperature_for(decoder, bool(settings.chat)))
    kind, are_short, has_few_choices, limit = settings.reward_kind, False, False, room_for(settings)
    if kind is None and any(term.model or term.judging_model or term.is_remote for term in rewards):
        kind = "model"
    is_sized = settings.batch_size and settings.group_size
    if kind is None or (kind == "check" and not is_sized) or (tasks[0].world and settings.few_choices is None):
        tried = _trial(settings, decoder, tasks, {} if kind == "model" else {"reward": rewards})
        kind = kind or ("check" if all(map(_is_a_check, tried.totals["reward"].by_term.values())) else "model")
        length = tried.figures()["length"]
        are_short = kind == "check" and length < SHORT
        has_few_choices = length >= SHORT and -float(tried.samples.log_probs.sum(1).mean()) < FEW_NATS
        if are_short and tried.samples.stopped.all() and not settings.max_seq_len:
            limit = min(limit, max(ROOM_FOR_SHORT_ANSWERS, 4 * tried.samples.mask.shape[1]))
    chosen: dict[str, Any] = {"redraws": 0, "reward_kind": kind, "max_new_tokens": limit}
    chosen |= FOR_A_MODEL if kind == "model" else FOR_A_CHECK | (FOR_SHORT_ANSWERS if are_short else {})
    chosen |= FOR_FEW_CHOICES if has_few_choices else {}
    settings = run.decide(settings, few_choices=has_few_choices and not settings.algo)
    is_steered = settings.kl_beta is not None or settings.kl_target or settings.ref_model
    if settings.kl_target or settings.ref_model:
        chosen["kl_beta"] = FOR_A_MODEL["kl_beta"]
    if has_few_choices and chosen["kl_beta"]:
        chosen["kl_beta"] = KL_BETA_FOR_FEW_CHOICES
    chosen["kl_brake"] = KL_BRAKE if kind == "model" and not is_steered else 0.0
    if settings.algo is None and (settings.few_choices or _needs_a_ratio(settings)):
        chosen["algo"] = "grpo"
    if rate_is_given:
        chosen["step_kl"] = 0.0
    if settings.batch_size or settings.group_size:
        chosen["redraws"] = 0
    settings = run.decide(settings, **chosen)
    own = defaults_of_the_algorithm(settings)
    if given.algo is None and (settings.few_choices or (kind == "check" and not settings.kl_beta)):
        own["scale_advantages"] = "likelihood"  # a rare success counts for more, so no choice dies out early
    settings = run.decide(settings, **own)
    if settings.redraws and kind != "check":
        raise TillerError("--redraws replaces groups whose replies all score the same, so it needs --reward-kind check")
    if run.is_new:
        notice(_announcement(vars(settings)))
        wants_clipping = given.clip or given.clip_high or given.algo in ("dapo", "gspo", "cispo")
        if wants_clipping and settings.epochs == settings.minibatches == 1:
            notice("With one update for each batch, no ratio is ever clipped. --epochs or --minibatches makes more.")
    return settings


def defaults_of_the_algorithm(settings: Align) -> dict[str, Any]:
    if settings.algo in ("reinforce", "rloo"):
        return {}
    preset = PRESETS.get(str(settings.algo), Preset())
    clips = {"clip": preset.clip, "clip_high": preset.clip_high or settings.clip or preset.clip}
    if settings.algo == "ppo":
        return clips | {"epochs": 2}
    return clips | {"epochs": 1, "scale_advantages": preset.scale_advantages, "ratio": preset.ratio}


def temperature_for(decoder: Decoder, chat: bool) -> float:
    """A chat model's answers fall apart at 1, where plain text goes round in circles below it."""
    if decoder.own_temperature:
        return min(max(decoder.own_temperature, LOWEST_TEMPERATURE), 1.0)
    return CHAT_TEMPERATURE if chat else 1.0


def algorithm_of(settings: Align) -> algorithms.Algorithm:
    return algorithms.damped(_as_published(settings)) if settings.few_choices else _as_published(settings)


def _as_published(settings: Align) -> algorithms.Algorithm:
    if settings.algo in ("reinforce", "rloo"):
        return algorithms.reinforce() if settings.algo == "reinforce" else algorithms.rloo()
    assert settings.clip and settings.clip_high and settings.max_new_tokens
    surrogate = algorithms.clipped(settings.clip, settings.clip_high)
    if settings.algo == "ppo":
        return algorithms.ppo(surrogate=surrogate)
    preset = PRESETS[str(settings.algo)]
    reductions: dict[str, algorithms.Reduction] = {
        "tokens": algorithms.per_step,
        "replies": algorithms.episode_means,
        "the limit": partial(algorithms.per_episode, length=settings.max_new_tokens),
    }
    assert settings.scale_advantages
    return algorithms.grpo(
        algorithms.capped(settings.clip_high) if preset.caps_the_ratio else surrogate,
        settings.scale_advantages,
        reductions[preset.mean_over],
        settings.ratio == "sequence",
    )


def _trial(settings: Align, decoder: Decoder, tasks: Sequence[EncodedPrompt], measures: Measures) -> Replies:
    assert settings.temperature
    some = [tasks[at] for at in cycle(len(tasks), TRIAL_PROMPTS, settings.seed, 0)]
    start = Progress(0, settings.steps)
    sampling = SamplingOptions(room_for(settings), settings.temperature, settings.seed, TRIAL_REPLIES, start)
    return Replies(decoder, some, sampling, measures, "trying some replies")


def _is_a_check(scores: Sequence[float | None]) -> bool:
    """It passes or fails a reply, or gives one of a few grades from 0 to 1."""
    levels = {score for score in scores if score is not None}
    return len(levels) <= 2 or (len(levels) <= MOST_LEVELS and min(levels) >= 0 and max(levels) <= 1)


def _needs_a_ratio(settings: Align) -> bool:
    return bool(settings.set_for("algo", "grpo", rather_than="rloo"))


def _announcement(settings: Mapping[str, Any]) -> str:
    kind = "a check, with few possible scores" if settings["reward_kind"] == "check" else "a model, which can be gamed"
    flags = (f"--{name.replace('_', '-')} {settings[name]}" for name in PRINTED if settings[name] is not None)
    switches = " --few-choices" * bool(settings["few_choices"]) + " --chat" * bool(settings["chat"])
    return f"The reward is taken as {kind} (--reward-kind). Training with {' '.join(flags)}{switches}."
