"""Stable-Baselines3's side of `run.py`: PPO with the settings that RL Baselines3 Zoo lists for each task."""

import math
import time

import workloads as w
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization
from torch import nn

CART_POLE = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
CART_POLE |= {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
PENDULUM = {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4}
LANDER = {"n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01}
ZOO = {"CartPole-v1": (8, 1e5, CART_POLE), "Pendulum-v1": (4, 1e5, PENDULUM), "LunarLander-v3": (16, 1e6, LANDER)}
ACROBOT = {"n_steps": 256, "gae_lambda": 0.94, "gamma": 0.99, "n_epochs": 4}
HOPPER = {"n_steps": 512, "batch_size": 32, "gamma": 0.999, "learning_rate": 9.80828e-05, "ent_coef": 0.00229519}
HOPPER |= {"n_epochs": 5, "gae_lambda": 0.99, "max_grad_norm": 0.7, "vf_coef": 0.835671}
HOPPER["policy_kwargs"] = {"log_std_init": -2, "ortho_init": False, "activation_fn": nn.ReLU, "net_arch": [256, 256]}
ZOO |= {"Acrobot-v1": (16, 1e6, ACROBOT), "Hopper-v5": (1, 1e6, HOPPER)}
NORMALISED = "Acrobot-v1", "Hopper-v5"
STEPS_BETWEEN_CHECKS, EPISODES = 4096, 20


def copies_of(env, count, seed, **normalising):
    copies = make_vec_env(env, count, seed)
    return VecNormalize(copies, **normalising) if env in NORMALISED else copies


class Target(BaseCallback):
    """Checks as `tiller train --target-return` does, and keeps the time that this takes."""

    def __init__(self, env, seed, limit):
        super().__init__()
        self.env, self.target = copies_of(env, EPISODES, 1000 + seed, training=False, norm_reward=False), w.TARGETS[env]
        self.untimed, self.checked_at, self.reached = 0.0, 0, False
        self.limit, self.began = limit, time.perf_counter()

    @property
    def seconds(self):
        return time.perf_counter() - self.began - self.untimed

    def _on_rollout_start(self):
        if self.num_timesteps - self.checked_at >= STEPS_BETWEEN_CHECKS:
            began, self.checked_at = time.perf_counter(), self.num_timesteps
            sync_envs_normalization(self.training_env, self.env)
            self.reached = evaluate_policy(self.model, self.env, EPISODES)[0] >= self.target
            self.untimed += time.perf_counter() - began

    def _on_step(self):
        return not self.reached and self.seconds < self.limit


def sac():
    options = {"batch_size": w.SAC_BATCH, "policy_kwargs": {"net_arch": w.SAC_WIDTHS}, "learning_starts": 1000}
    model, began = SAC("MlpPolicy", w.SAC_ENV, **options).learn(1010), time.perf_counter()
    model.train(w.SAC_UPDATES, w.SAC_BATCH)
    return {"seconds": time.perf_counter() - began}


def to_target(env, seeds, limit=math.inf):
    """Once most seeds have passed the `limit` in seconds, so has the median, and the rest are not run."""
    (copies, steps, settings), runs = ZOO[env], []
    for seed in range(seeds):
        envs = copies_of(env, copies, seed, gamma=settings["gamma"])
        model, target = PPO("MlpPolicy", envs, seed=seed, **settings), Target(env, seed, limit)
        model.learn(int(steps), target)
        runs.append((target.seconds, model.num_timesteps, target.reached))
        if (late := sum(seconds >= limit for seconds, _, _ in runs)) > seeds / 2:
            return {"seconds": limit, "at_least": True, "quality": f"{late}/{len(runs)} were stopped there"}
    return w.median_run(runs)


if __name__ == "__main__":
    w.serve(sac, to_target)
