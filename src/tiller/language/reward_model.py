class TextRewardModel:
    pass
