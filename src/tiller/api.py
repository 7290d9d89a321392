"""Every command as a Python function, typed by its settings class. What a command needs is imported when it runs."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, cast

from tiller.result import Result
from tiller.settings import agents, feedback, language, people, rewards, runs
from tiller.settings.catalogue import PYTHON_NAMES
from tiller.settings.config_files import with_config
from tiller.settings.options import Settings, Takes, resolve

if TYPE_CHECKING:
    from tiller.agents.networks.predictors import TrainedAgent
    from tiller.agents.reward.model import EnvRewardModel
    from tiller.language.reward.model import TextRewardModel

P = ParamSpec("P")


def _command(declaration: Callable[P, Settings]) -> Callable[P, Result]:
    kind = cast(type[Settings], declaration)
    signature = inspect.signature(kind)
    positional = [option for option in kind.options() if option.positional]

    def call(*args: Any, **kwargs: Any) -> Result:
        from tiller.commands.dispatch import execute

        last = len(positional) - 1
        if len(args) > len(positional) > 0 and positional[last].takes(Takes.MANY):
            args = (*args[:last], list(args[last:]))
        return execute(resolve(kind, with_config(kind, {**signature.bind_partial(*args).arguments, **kwargs})))

    call.__name__ = call.__qualname__ = PYTHON_NAMES[kind.command]
    call.__doc__ = "\n".join([kind.__doc__ or "", "", *(f"{option.name}: {option.help}" for option in kind.options())])
    plain = {option.name: option.type for option in kind.options()}
    parameters = [parameter.replace(annotation=plain[name]) for name, parameter in signature.parameters.items()]
    vars(call)["__signature__"] = inspect.Signature(parameters, return_annotation=Result)
    return call


demo = _command(runs.Demo)
import_feedback = _command(feedback.Import)
show = _command(feedback.Show)
export = _command(feedback.Export)
undo = _command(feedback.Undo)
erase = _command(feedback.Erase)
label = _command(people.Label)
loop = _command(people.Loop)
train = _command(agents.Train)
clone = _command(agents.Clone)
fit = _command(rewards.Fit)
score = _command(rewards.Score)
audit = _command(rewards.Audit)
serve = _command(rewards.Serve)
watch = _command(runs.Watch)
sft = _command(language.Sft)
dpo = _command(language.Dpo)
kto = _command(language.Kto)
align = _command(language.Align)
eval = _command(runs.Eval)
generate = _command(language.Generate)
merge = _command(language.Merge)
report = _command(runs.Report)
resume = _command(runs.Resume)
doctor = _command(language.Doctor)


def load_reward(
    name: str | Path,
    *,
    objective: Mapping[str, float] | None = None,
    combine: Literal["mean", "min"] = "mean",
    caution: float = 0.0,
    chat: bool | None = None,
    device: str = "auto",
    precision: Literal["auto", "float32", "bfloat16"] = "auto",
    token_budget: int | None = None,
    trust_remote_code: bool = False,
) -> "TextRewardModel | EnvRewardModel":
    """Open a reward model, to score replies or an agent's steps with.

    Args:
        name: A `fit` run, or the folder or hub name of a Hugging Face sequence classifier.
        objective: A weight for each objective, if the model has several. Those not named weigh 1.
        combine: Whether the reward is an ensemble's mean score or its lowest.
        caution: The multiple of an ensemble's standard deviation to subtract.
        chat: Whether a classifier that Tiller did not fit gets a string prompt as a user's turn. By default it does if
            it has a chat template.
        device: Where to compute: auto, cpu, cuda, cuda:N or mps.
        precision: The type of matrix products. auto takes bfloat16 where the hardware has it.
        token_budget: The tokens in a micro-batch, which sets the memory used.
        trust_remote_code: Whether a model may run the code that ships with it.

    Returns:
        A `TextRewardModel` or an `EnvRewardModel`, according to what it was fitted on.
    """
    from tiller.commands import domains
    from tiller.reward.aggregation import Aggregation
    from tiller.settings.common import Hardware

    hardware = Hardware(
        device=device, precision=precision, token_budget=token_budget, trust_remote_code=trust_remote_code
    )
    model = domains.of_reward(name).load_reward(name, hardware, Aggregation(objective, combine, caution), chat)
    return cast("TextRewardModel | EnvRewardModel", model)


def load_policy(name: str | Path, *, network: Any = None) -> "TrainedAgent":
    """Open a trained agent, to call `act` on.

    Args:
        name: A `train`, `clone` or `loop` run, or `RUN@STEP` for a model that it kept.
        network: The `nn.Module` again, if the run was given one. A run folder holds weights, and never code.
    """
    from tiller.agents.networks.predictors import TrainedAgent
    from tiller.agents.networks.storage import open_agent

    return TrainedAgent(open_agent(name, network)[0])
