"""A simulated teacher. On a grid it holds three objectives; elsewhere it holds the environment's own reward."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from tiller.control.collection import as_clips, play
from tiller.control.filming import CLIP_STEPS, GRID_CLIP_STEPS
from tiller.control.grid.exact import RATED, ExactGrid
from tiller.control.runner import Runner
from tiller.control.spaces import Array
from tiller.control.world import World
from tiller.errors import TillerError
from tiller.feedback.clip_rows import as_episode
from tiller.feedback.records import OVERALL, Clip, Judgement, Origin, preference, rating
from tiller.optimise.batching import derive_seed, random_numbers

ORIGIN = Origin(labeller="simulated teacher", given_by="simulation", source="simulation")
RANKED = 4
DESCRIPTIONS = {
    "progress": "getting closer to the goal, heading in the right direction",
    "safety": "staying clear of obstacles, avoiding danger",
    "efficiency": "finishing the task quickly, not wasting time",
}
Scored = tuple[Clip, Array]
"""A clip with the teacher's value of it, by objective."""


class Teacher:
    def __init__(self, world: World, gamma: float, seed: int) -> None:
        self._world, self._gamma, self._seed = world, gamma, seed
        self._random = random_numbers(seed, "teacher")
        self._exact = world.exact
        if self._exact:
            self._values = self._exact.ratings()
            values = self._exact.model.solve(self._exact.rated_rewards(), gamma)
            self._best = np.isclose(values, values.max(1, keepdims=True), rtol=0, atol=1e-7)
            self._states = world.observations.every()

    def judge(self, kinds: Sequence[str], count: int) -> list[Judgement[Clip]]:
        """`count` judgements, shared equally between the kinds."""
        found: list[Judgement[Clip]] = []
        for at, kind in enumerate(kinds):
            if self._exact is None and kind in ("critique", "correction", "demonstration"):
                raise TillerError(f"a simulated {kind} needs a grid, where the teacher knows the best policy")
            answers: Callable[[], Iterator[Judgement[Clip]]] = getattr(self, f"_{kind}s")
            found += islice(answers(), len(range(at, count, len(kinds))))
        return [replace(each, origin=ORIGIN) for each in found]

    def _preferences(self) -> Iterator[Judgement[Clip]]:
        clips = self._clips(GRID_CLIP_STEPS if self._exact else CLIP_STEPS)
        for at, ((first, one), (second, other)) in enumerate(zip(clips, clips, strict=False)):
            if self._exact and at % 2:  # two ways from one start show which way to go; two starts, where to be
                start = self._world.observations.numbers(first.observations[:1])[0]
                second, other = self._walk(start, GRID_CLIP_STEPS, best=False)
            yield preference(
                first, second, 0.5 if np.isclose(one.sum(), other.sum()) else float(one.sum() > other.sum())
            )

    def _rankings(self) -> Iterator[Judgement[Clip]]:
        clips = self._clips(GRID_CLIP_STEPS if self._exact else CLIP_STEPS)
        while True:
            ranked = sorted(islice(clips, RANKED), key=lambda scored: -scored[1].sum())
            yield Judgement("ranking", tuple(clip for clip, _ in ranked), {})

    def _ratings_of(self, values: Array) -> dict[str, float]:
        return dict(zip(RATED if self._exact else [OVERALL], values.tolist(), strict=True))

    def _ratings(self) -> Iterator[Judgement[Clip]]:
        return (rating(clip, self._ratings_of(values)) for clip, values in self._clips(1))

    def _labels(self) -> Iterator[Judgement[Clip]]:
        """Good is a spread above the mean and bad is half a spread below, so the labels suit any reward."""
        clips = self._clips(1)
        usual = np.array([values.sum() for _, values in islice(clips, 500)])
        low, high = usual.mean() - usual.std() / 2, usual.mean() + usual.std()
        for clip, values in clips:
            label = "good" if values.sum() > high else "bad" if values.sum() < low else "neutral"
            yield Judgement("label", (clip,), {"label": label})

    def _critiques(self) -> Iterator[Judgement[Clip]]:
        for clip, (progress, safety, efficiency) in self._clips(1):
            gain = progress - self._values[self._world.observations.numbers(clip.observations[:1])[0], 0]
            remarks = {
                "a good step closer to the goal": gain > 0,
                "heading in the wrong direction": gain < 0,
                "it crashed into a dangerous obstacle": safety < 0,
                "it finished the task nicely": efficiency > 0,
                "a waste of time": gain == 0 and efficiency < 0,
            }
            yield Judgement(
                "critique", (clip,), {"text": ", and ".join(words for words, apt in remarks.items() if apt)}
            )

    def _corrections(self) -> Iterator[Judgement[Clip]]:
        """From the same start, the teacher plays the clip again as it should have gone."""
        for _ in range(10**6):
            start = self._random.choice(self._exact_grid.model.acting)
            (original, before), (edited, after) = (self._walk(start, GRID_CLIP_STEPS, best) for best in (False, True))
            if after.sum() > before.sum() + 1e-9:
                yield Judgement("correction", (edited, original), {})

    def _demonstrations(self) -> Iterator[Judgement[Clip]]:
        while True:
            for start in self._random.permutation(self._exact_grid.free_starts):
                yield Judgement("demonstration", (as_episode(self._walk(start, self._world.step_limit, True)[0]),), {})

    def _clips(self, length: int) -> Iterator[Scored]:
        """Random behaviour under the real dynamics. On a grid, every move begins a clip before any begins two."""
        if self._exact:
            moves = np.array(
                [(state, action) for state in self._exact.model.acting for action in range(self._best.shape[1])]
            )
            while True:
                yield from (
                    self._walk(state, length, False, action) for state, action in self._random.permutation(moves)
                )
        world = self._world
        runners = [Runner(world, self._seed, f"teacher {length}", copy) for copy in range(10)]
        world.actions.space.seed(derive_seed(self._seed, "random play"))
        while True:
            played = play(
                runners,
                lambda seen: np.array([world.actions.flatten(world.actions.space.sample()) for _ in seen], float),
            )
            pieces = as_clips(played, length)
            yield from (
                (pieces[at][0], played.paid[pieces[at][1]].sum(keepdims=True))
                for at in self._random.permutation(len(pieces))[: 50 * len(runners)]
            )

    def _walk(self, start: int, length: int, best: bool, first_action: int | None = None) -> Scored:
        model, states, actions, ended = self._exact_grid.model, [start], [], False  # type: ignore[var-annotated]
        while len(actions) < length and not ended:
            options = np.flatnonzero(self._best[states[-1]] | (not best))
            action = first_action if first_action is not None and not actions else self._random.choice(options)
            chances = model.chances[states[-1], action]
            outcome = states[-1], action, self._random.choice(len(chances), p=chances) if len(chances) > 1 else 0
            states.append(model.next_states[outcome])
            actions.append(action)
            ended = bool(model.terminated[outcome])
        return Clip(self._states[states], np.array(actions, float)[:, None], ended), self._values[states[1:]].sum(0)

    @property
    def _exact_grid(self) -> ExactGrid:
        assert self._exact
        return self._exact
