"""imitation's side of `run.py`: its tutorial's tuned settings, for 500 labels and long enough to learn the task."""

import statistics
import time

import numpy as np
import workloads as w
from imitation.algorithms import preference_comparisons as comparisons
from imitation.policies.base import FeedForward32Policy, NormalizeFeaturesExtractor
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

STEPS, LABELS = 200_000, 500
AGENT = {"n_steps": 256, "ent_coef": 0.01, "learning_rate": 2e-3, "clip_range": 0.1, "gamma": 0.97}
SCHEDULE = {"num_iterations": 60, "fragment_length": 100, "initial_epoch_multiplier": 4}
NORMALISED = {"features_extractor_class": NormalizeFeaturesExtractor}
NORMALISED |= {"features_extractor_kwargs": {"normalize_class": RunningNorm}}


def learn(seed):
    rng = np.random.default_rng(seed)
    env = make_vec_env("Pendulum-v1", rng=rng)
    reward = BasicRewardNet(env.observation_space, env.action_space, normalize_input_layer=RunningNorm)
    agent = PPO(FeedForward32Policy, env, policy_kwargs=NORMALISED, seed=seed, **AGENT)
    model, loss = comparisons.PreferenceModel(reward), comparisons.CrossEntropyRewardLoss()
    loop = comparisons.PreferenceComparisons(
        comparisons.AgentTrainer(agent, reward, env, rng, exploration_frac=0.05),
        reward,
        reward_trainer=comparisons.BasicRewardTrainer(model, loss, rng, epochs=3),
        rng=rng,
        **SCHEDULE,
    )
    began = time.perf_counter()
    loop.train(STEPS, LABELS)
    return time.perf_counter() - began, evaluate_policy(agent, make_vec_env("Pendulum-v1", rng=rng), 20)[0]


def preferences(seeds):
    seconds, returns = zip(*map(learn, range(seeds)), strict=True)
    return {"seconds": statistics.median(seconds), "quality": "return " + ", ".join(f"{each:.0f}" for each in returns)}


if __name__ == "__main__":
    w.serve(preferences)
