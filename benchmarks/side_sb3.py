"""Stable-Baselines3's side of `run.py`: PPO with the settings that RL Baselines3 Zoo lists for each task."""

import statistics
import time

import workloads as w
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

CART_POLE = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
CART_POLE |= {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
PENDULUM = {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4}
LANDER = {"n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01}
ZOO = {"CartPole-v1": (8, 1e5, CART_POLE), "Pendulum-v1": (4, 1e5, PENDULUM), "LunarLander-v3": (16, 1e6, LANDER)}
STEPS_BETWEEN_CHECKS, EPISODES = 4096, 20


class Target(BaseCallback):
    """Checks as `tiller train --target-return` does, and keeps the time that this takes."""

    def __init__(self, env, seed):
        super().__init__()
        self.env, self.target = make_vec_env(env, EPISODES, 1000 + seed), w.TARGETS[env]
        self.untimed, self.checked_at, self.reached = 0.0, 0, False

    def _on_rollout_start(self):
        if self.num_timesteps - self.checked_at >= STEPS_BETWEEN_CHECKS:
            began, self.checked_at = time.perf_counter(), self.num_timesteps
            self.reached = evaluate_policy(self.model, self.env, EPISODES)[0] >= self.target
            self.untimed += time.perf_counter() - began

    def _on_step(self):
        return not self.reached


def ppo(env, seeds):
    (copies, steps, settings), seconds, reached = ZOO[env], [], 0
    for seed in range(seeds):
        model, target = PPO("MlpPolicy", make_vec_env(env, copies, seed), seed=seed, **settings), Target(env, seed)
        began = time.perf_counter()
        model.learn(int(steps), target)
        seconds.append(time.perf_counter() - began - target.untimed)
        reached += target.reached
    return {"seconds": statistics.median(seconds), "quality": f"{reached}/{seeds} reach it"}


if __name__ == "__main__":
    w.serve(ppo)
