"""SAC, PPO, REINFORCE and Q-learning, each as a learner with a budget."""
