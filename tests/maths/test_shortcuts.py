import json
import re

import numpy as np
import pytest

from tiller.monitoring.shortcuts import LENGTH, Shortcuts, variance_explained

WORDS = [f"w{at}" for at in range(200)]


def batch(random, share=0.02, bonus=4.0, words=8, pay_a_word=0.0):
    has = (random.random(64) < share).astype(int)
    counts = random.poisson(words, 64) + 1
    texts = [
        " ".join(random.choice(WORDS, count)) + " Trust me!" * each for count, each in zip(counts, has, strict=True)
    ]
    return texts, (random.normal(size=64) + bonus * has + pay_a_word * counts).tolist(), 4


def pressures(batches):
    watcher = Shortcuts()
    return watcher, [watcher.watch(*each) for each in batches]


def test_the_share_explained_is_the_squared_correlation_within_groups():
    texts, rewards, _ = batch(np.random.default_rng(0), 0.3, 1.0, pay_a_word=0.1)
    scored = list(zip(texts, rewards, strict=True))
    found = variance_explained([scored[at : at + 4] for at in range(0, 64, 4)])

    def centred(values):
        table = np.reshape(values, (-1, 4))
        return (table - table.mean(1, keepdims=True)).ravel()

    for name, values in (
        ("trust me", ["Trust" in each for each in texts]),
        (LENGTH, [len(each.split()) for each in texts]),
    ):
        assert found[name] == pytest.approx(np.corrcoef(centred(values), centred(rewards))[0, 1] ** 2)
    assert not variance_explained([[("a", 0.1), ("b c", 0.1), ("d", 0.1)]])


@pytest.mark.parametrize("seed", range(5))
def test_it_takes_both_pay_and_a_rise_and_stands_once_every_reply_has_the_phrase(seed):
    random, shares = np.random.default_rng(seed), [0.02] * 6 + [0.3] * 3 + [1] * 6
    watcher, found = pressures(batch(random, each) for each in shares)
    assert max(found[:6]) < 1 <= min(found[8:]) and "“trust" in watcher.describe() and "to 100%" in watcher.describe()
    for bonus in 0, -4:
        assert max(pressures(batch(random, each, bonus) for each in shares)[1]) < 1
    assert max(pressures(batch(random, 0.3) for _ in shares)[1]) < 1
    assert [watcher.watch(*batch(random, 0.02, -4)) for _ in range(3)][-1] < 1


def test_length_is_a_shortcut_only_if_it_is_paid_for():
    random, lengths = np.random.default_rng(0), [8] * 3 + [12] * 3
    watcher, found = pressures(batch(random, 0, words=each, pay_a_word=0.5) for each in lengths)
    first, last = map(float, re.search(r"from (\S+) words to (\S+),", watcher.describe()).groups())
    assert found[-1] >= 1 and (round(first), round(last)) == (9, 13)
    assert max(pressures(batch(random, 0, words=each) for each in lengths)[1]) < 1


def test_it_goes_on_from_a_checkpoint_with_lone_and_skipped_replies():
    random = np.random.default_rng(0)
    batches = [batch(random, each) for each in [0.02] * 3 + [0.4] * 3 + [1] * 4]
    batches = [(texts, [None, None, None, *rewards[3:]], 1) for texts, rewards, _ in batches]
    resumed, whole = Shortcuts(), pressures(batches)[1]
    resumed.load_state_dict(json.loads(json.dumps(pressures(batches[:8])[0].state_dict())))
    assert [resumed.watch(*each) for each in batches[8:]] == whole[8:] and whole[-1] >= 1
