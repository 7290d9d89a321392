"""SAC, PPO, REINFORCE, Q-learning and implicit Q-learning, each as a learner with a budget."""
