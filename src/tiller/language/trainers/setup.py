"""What `sft`, `dpo`, `kto` and `align` share: opening the policy, and training it in a run folder."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.messages import Prompt
from tiller.feedback.records import Judgement, Reply
from tiller.language.evaluation.periodic import Evaluated, PeriodicEvaluator, open_evaluator
from tiller.language.generation.prompts import are_requests, identity_of, reply_length
from tiller.language.models.compute import Compute
from tiller.language.models.decoder import Decoder
from tiller.language.models.loading import context_length, is_quantised
from tiller.language.models.quantised import USUAL_RANK, shape_of
from tiller.language.models.trainable import TrainableModel
from tiller.language.reward.opening import open_for_run
from tiller.runs.files import atomic
from tiller.runs.folder import Run
from tiller.runs.models import locate_model
from tiller.settings.language import Direct, FineTuning, Supervised
from tiller.settings.options import as_list
from tiller.training.learner import Learner
from tiller.training.learning_rate import RateSchedule
from tiller.training.optimiser import Optimiser
from tiller.training.runner import Position, train
from tiller.training.supervised import Objective, SupervisedLoop, measure

T = TypeVar("T", bound=FineTuning)
TUNED_AT = 82e6
"""The size of distilgpt2, on which the default learning rates were chosen."""
LORA_RATE_FACTOR = 10


def open_policy(
    settings: T, run: Run, prompts: Sequence[Prompt], rate: float, lora_rate: float | None = None
) -> tuple[TrainableModel, T]:
    """Load the model to train, and settle its learning rate and whether prompts are chats.

    Args:
        settings: The command's settings.
        run: Records the choices.
        prompts: Those of the data, which show whether it is a chat.
        rate: The method's learning rate for all the weights of a model of size `TUNED_AT`. Larger models get less.
        lora_rate: The same for an adapter. By default it is `LORA_RATE_FACTOR` times `rate`.

    Returns:
        The policy, and the settings with those choices filled in.
    """
    folder, origin = locate_model(settings.model, "policy")
    if not settings.lora_rank and (settings.quantise or is_quantised(folder, settings.trust_remote_code)):
        notice(f"Quantised weights cannot be trained, so this trains an adapter of --lora-rank {USUAL_RANK}.")
        settings = replace(settings, lora_rank=USUAL_RANK)
        run.settings["lora_rank"] = USUAL_RANK
    if not settings.lora_rank and (settings.lora_alpha or settings.lora_targets):
        raise TillerError("--lora-alpha and --lora-targets go with --lora-rank")
    compute, lora = Compute.for_training(settings), (settings.lora_alpha, as_list(settings.lora_targets))
    policy = TrainableModel(folder, compute, settings.lora_rank, settings.seed, *lora)
    if settings.find_token_budget and not settings.token_budget:
        settings = run.decide(settings, token_budget=policy.fill_memory())
    size = sum(shape_of(weight).numel() for weight in policy.parameters())
    rate = (lora_rate or LORA_RATE_FACTOR * rate) if settings.lora_rank else rate
    rate *= min((TUNED_AT / size) ** 0.5, 10)
    run.note_usual(lr=float(f"{rate:.2g}"))
    run.config["hardware"] = policy.decoder.compute.as_recorded()
    chat = chat_by_default(prompts, origin, policy.decoder.encoder.is_chat_model)
    inherited = origin.settings.get("template_option") if origin else None
    settings = run.decide(settings, lr=float(f"{rate:.2g}"), chat=chat, template_option=inherited)
    policy.decoder.encoder.template.set_options(settings.template_option)
    return policy, settings


def chat_by_default(prompts: Sequence[Prompt], origin: Run | None, is_chat_model: bool) -> bool:
    """The default of `--chat`.

    It is true if all prompts are conversations. Otherwise it is as in the run that the model came from, or with no such
    run, true if a chat model is given requests.
    """
    if all(not isinstance(prompt, str) for prompt in prompts):
        return True
    return bool(origin.settings.get("chat")) if origin else is_chat_model and are_requests(prompts)


def reference_folder(name: object) -> str | None:
    return None if name is None else locate_model(str(name), "policy")[0]


def optimiser_for(
    settings: FineTuning,
    policy: TrainableModel,
    *others: tuple[Iterable[Tensor], float],
    moments: torch.dtype = torch.float32,
) -> Optimiser:
    assert settings.lr is not None
    return Optimiser(
        (policy.parameters(), settings.lr),
        *others,
        max_grad_norm=settings.max_grad_norm,
        weight_decay=settings.weight_decay,
        decays=lambda weight: weight.dim() > 1,
        moments=moments,
    )


def schedule_of(settings: FineTuning, steps: int) -> RateSchedule:
    """Make the learning-rate schedule for a run of `steps` updates, with a notice if its warm-up never ends."""
    if settings.warmup and settings.warmup > steps:
        notice(f"--warmup {settings.warmup} is longer than the run's {steps} updates, so the rate never reaches --lr.")
    return RateSchedule(steps, settings.warmup or 0, settings.schedule or "constant")


def tune(
    run: Run, policy: TrainableModel, learner: Learner, steps: int, evaluator: PeriodicEvaluator | None = None
) -> Position:
    save = partial(policy.save, run.path)
    position = train(run, Evaluated(learner, evaluator, steps) if evaluator else learner, steps, save)
    with atomic(run.model) as draft:
        save(draft)
    return position


def tune_supervised(
    settings: Supervised,
    run: Run,
    policy: TrainableModel,
    objective: Objective,
    examples: Mapping[int, Hashable],
    evaluator: PeriodicEvaluator | None = None,
) -> Position:
    optimiser = optimiser_for(settings, policy)
    loop = SupervisedLoop(objective, examples, optimiser, settings.batch_size, settings.epochs, settings.seed)
    settings = run.decide(settings, warmup=loop.schedule.warmup, schedule=loop.schedule.shape)
    loop.schedule = schedule_of(settings, loop.steps)
    return tune(run, policy, loop, loop.steps, evaluator)


def evaluator_for(
    settings: Direct,
    run: Run,
    policy: TrainableModel,
    reference: Decoder,
    objective: Objective,
    training: Sequence[Judgement[Reply]],
    test: Sequence[Judgement[Reply]],
) -> PeriodicEvaluator | None:
    """The objective numbers the `training` examples first, and then the `test`."""
    if settings.eval_prompts is None:
        if settings.judge is not None:
            raise TillerError(f"in {settings.command}, --judge goes with --eval-prompts")
    elif settings.judge is None and not test:
        raise TillerError("nothing is held out, so --eval-prompts needs a --judge to tell which model is best")
    else:
        limit = min(settings.max_seq_len, context_length(policy.decoder.model))
        settings = run.decide(settings, max_new_tokens=reply_length(settings.chat, limit))
    held_out = range(len(training), len(training) + len(test))

    def loss() -> float:
        return measure(objective, held_out)["loss"]

    measures = {"judge": open_for_run("judge", settings, run)}
    prompts = [identity_of(each.items[0].prompt) for each in training]
    return open_evaluator(settings, run, policy, lambda: reference, measures, prompts, loss if test else None)


def report_cuts(places: Sequence[str], limit: int) -> None:
    if places:
        notice(f"{len(places)} examples were too long, and were cut to {limit} tokens; the first is {places[0]}.")
