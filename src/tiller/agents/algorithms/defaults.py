"""Choosing an algorithm, a network and a budget from a task's spaces and the length of its episodes."""

from typing import Any

from tiller.agents.demonstrations import AgentTask
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.networks.soft_actor import suits_sac
from tiller.settings.agents import Train

PPO = {"lr": 1e-3, "gamma": 0.997, "envs": 16, "rollout_steps": 128, "epochs": 8, "minibatches": 4, "gae_lambda": 0.97}
ON_QUANTITIES = {"gamma": 0.99, "gae_lambda": 0.95}
"""For continuous actions. A body that is too far-sighted, or is rewarded for entropy, learns only to stand still."""
ENTROPY_BONUS, ENTROPY_BONUS_IN_A_LOOP = 0.003, 0.02
PPO_IN_A_LOOP = {"lr": 1.5e-3, "gamma": 0.993}
"""PPO learns faster than in `train`, so that each round's questions are about new behaviour."""
PPO_ON_IMAGES = {"lr": 1e-3, "rollout_steps": 64, "epochs": 3, "minibatches": 8}
SAC = {"gamma": 0.993, "envs": 8}
"""With γ = 0.99 a body often sprints until it falls, and with 0.995 it may only stand."""
IQL, FEWEST_IQL_STEPS, MOST_IQL_STEPS = {"gamma": 0.99}, 10_000, 200_000
Q_LEARNING = {"lr": 0.1, "gamma": 0.95}
REINFORCE, REINFORCE_ENTROPY_BONUS = {"lr": 6e-3, "gamma": 0.997}, 0.06

STEPS, IMAGE_STEPS = 600_000, 180_000
FEWEST_TABLE_STEPS, MOST_TABLE_STEPS = 80_000, 8_000_000
EPISODES_A_LABEL, FEWEST_LOOP_EPISODES = 5, 500
FEWEST_LOOP_STEPS, MOST_LOOP_STEPS = 150_000, 1_500_000
SAC_EPISODES_A_NUMBER, FEWEST_SAC_STEPS, MOST_SAC_STEPS = 18, 12_000, 240_000
SAC_STEPS_A_LABEL, SHORTEST_HORIZON = 250, 10
FEW_NUMBERS, NARROW, WIDE = 10, (64, 64), (128, 128)


def choose_algorithm(settings: Train, spec: EnvSpec) -> str:
    """Choose SAC if the actions allow it, unless there are images or the user gave an option that only PPO has.

    SAC makes the most of each step, but on images its many updates cost too much.
    """
    fits = suits_sac(spec.actions) and not spec.observations.has_images and not settings.set_for("algo", "ppo", "sac")
    return "sac" if fits else "ppo"


def defaults_for(algo: str, spec: EnvSpec, labels: int | None = None) -> dict[str, Any]:
    """Return the default options of `algo` in this task.

    In a loop, `labels` is the number of answers it will ask for.
    """
    if algo == "q-learning":
        # Each entry needs more visits in a larger table, because values have further to travel.
        visits = 25 * min(spec.observations.count * spec.actions.count, MOST_TABLE_STEPS) ** 1.5
        return {**Q_LEARNING, "steps": _within(visits, FEWEST_TABLE_STEPS, MOST_TABLE_STEPS)}
    numbers = spec.observations.size + spec.actions.size
    if algo == "sac":
        steps = _within(SAC_EPISODES_A_NUMBER * numbers * spec.episode_steps, FEWEST_SAC_STEPS, MOST_SAC_STEPS)
        steps = max(steps, min(SAC_STEPS_A_LABEL * (labels or 0), MOST_SAC_STEPS))
        return {**_for_one_episode(SAC, spec.episode_steps), **_off_policy_network(spec), "steps": steps}
    if algo == "reinforce":
        chosen, entropy_bonus = REINFORCE, REINFORCE_ENTROPY_BONUS
    else:
        chosen, entropy_bonus = PPO | ({} if spec.actions.choices else ON_QUANTITIES), ENTROPY_BONUS
    steps = STEPS
    if labels is not None:
        episodes = max(EPISODES_A_LABEL * labels, FEWEST_LOOP_EPISODES)
        steps = _within(episodes * spec.episode_steps, FEWEST_LOOP_STEPS, MOST_LOOP_STEPS)
        if algo != "reinforce":
            chosen, entropy_bonus = chosen | PPO_IN_A_LOOP, ENTROPY_BONUS_IN_A_LOOP
        chosen = _for_one_episode(chosen, spec.episode_steps)
    if spec.observations.has_images and algo == "ppo":
        horizon = min(spec.episode_steps / 2, 100)
        chosen, steps = chosen | PPO_ON_IMAGES | {"gamma": 1 - 1 / max(horizon, 10)}, IMAGE_STEPS
    return {**chosen, "steps": steps, "network": NARROW, "entropy_bonus": entropy_bonus * bool(spec.actions.choices)}


def offline_defaults(task: AgentTask, episode_steps: int, recorded_steps: int) -> dict[str, Any]:
    steps = _within(recorded_steps / 4, FEWEST_IQL_STEPS, MOST_IQL_STEPS)
    return {**_for_one_episode(IQL, episode_steps), **_off_policy_network(task), "steps": steps}


def _off_policy_network(task: AgentTask) -> dict[str, Any]:
    """Choose the layers and the learning rate. A narrower network bears a higher rate, and needs one."""
    is_small = task.observations.size + task.actions.size <= FEW_NUMBERS
    return {"network": NARROW, "lr": 3e-3} if is_small else {"network": WIDE, "lr": 1e-3}


def _for_one_episode(chosen: dict[str, Any], episode_steps: int) -> dict[str, Any]:
    """Cap the discount's horizon at one episode, or the agent would weigh lingering by more steps than there are."""
    return chosen | {"gamma": min(chosen["gamma"], 1 - 1 / max(episode_steps, SHORTEST_HORIZON))}


def _within(value: float, low: int, high: int) -> int:
    return int(min(max(value, low), high))
