from tiller.feedback.records import Reply
from tiller.language.evaluation.words import word_figures, words_that_grew


def replies(*texts):
    return [Reply("p", text) for text in texts]


def test_a_word_takes_over_only_if_it_was_rare_and_is_now_in_most_replies():
    before = replies("the soup", "the stew", "a pie", "a roast")
    after = replies("the Leek leek", "the leek pie", "the leek", "the soup")
    assert [(*each, each.has_taken_over) for each in words_that_grew(before, after)] == [
        ("leek", 0, 0.75, True),
        ("the", 0.5, 1, False),
    ]
    assert word_figures(before, after) == {"words_that_grew": "leek 0% → 75%, the 50% → 100%"}
    assert word_figures(before, before) == {}
