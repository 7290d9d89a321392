"""Rewards, policies and questions from recordings, with no environment."""

import json
from functools import partial
from pathlib import Path

import av
import gymnasium as gym
import numpy as np
import pyarrow as pa
import pytest
from endpoint import endpoint
from hypothesis import given
from hypothesis import strategies as st
from pages import stored
from probes import Aim
from pyarrow import parquet

import tiller
from tiller.agents.algorithms.iql import _n_step
from tiller.agents.exploration.clips import varied_clips
from tiller.feedback.films import frames_of, recorded_film
from tiller.feedback.formats.lerobot import from_lerobot
from tiller.feedback.formats.lossless import as_lossless
from tiller.feedback.reading.inputs import read_feedback
from tiller.feedback.records import Clip, Judgement, Video, preference
from tiller.feedback.splits import folds
from tiller.settings.agents import Clone
from tiller.settings.options import resolve

FPS, LENGTHS = 10, (12, 20, 16)


def write_video(path, greys):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("mpeg4", FPS, options={"g": "5", "qmax": "2"})
        stream.width = stream.height = 32
        for grey in greys:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), grey, np.uint8))))
        file.mux(stream.encode())


def greys_of(clip):
    return [np.mean(each) for each in frames_of(recorded_film(clip), clip.length + 1)]


def lerobot(version, flag="next.success", flagged=(1,)):
    """Each frame is as bright as the state says."""
    folder, camera = Path("robot"), "observation.images.top"
    greys = np.split(5.0 * np.arange(sum(LENGTHS)), np.cumsum(LENGTHS)[:-1])
    rows = [
        {"episode_index": number, "frame_index": at, "observation.state": [grey, 1.0], "action": [grey / 500]}
        | {flag: number in flagged and at == len(own) - 1}
        for number, own in enumerate(greys)
        for at, grey in enumerate(own)
    ]
    kinds = {"observation.state": "float32", "action": "float32", flag: "bool", camera: "video"}
    info = {"fps": FPS, "chunks_size": 1000, "features": {name: {"dtype": kind} for name, kind in kinds.items()}}
    for part in "data/chunk-000", "meta/episodes/chunk-000":
        (folder / part).mkdir(parents=True)
    if version == 2:
        info["video_path"] = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for number, own in enumerate(greys):
            table = pa.Table.from_pylist([row for row in rows if row["episode_index"] == number])
            parquet.write_table(table, folder / f"data/chunk-000/episode_{number:06d}.parquet")
            write_video(folder / f"videos/chunk-000/{camera}/episode_{number:06d}.mp4", own)
    else:
        info["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        parquet.write_table(pa.Table.from_pylist(rows), folder / "data/chunk-000/file-000.parquet")
        write_video(folder / f"videos/{camera}/chunk-000/file-000.mp4", np.concatenate(greys))
        places = [{"chunk_index": 0, "file_index": 0, "from_timestamp": own[0] / 5 / FPS} for own in greys]
        listed = [
            {"episode_index": at} | {f"videos/{camera}/{k}": v for k, v in each.items()}
            for at, each in enumerate(places)
        ]
        parquet.write_table(pa.Table.from_pylist(listed), folder / "meta/episodes/chunk-000/file-000.parquet")
    (folder / "meta/info.json").write_text(json.dumps(info))
    return folder


@pytest.mark.parametrize("version", [2, 3])
def test_every_step_of_a_lerobot_episode_shows_its_own_frame(version):
    episodes = list(from_lerobot(lerobot(version)))
    assert [(each.length, each.terminated) for each in episodes] == [(11, False), (20, True), (15, False)]
    for clip in *episodes, episodes[1].cut(range(6, 13)).cut(range(1, 5)):
        assert greys_of(clip) == pytest.approx(clip.observations[:, 0], abs=2.4)


def test_done_is_an_ending_unless_it_may_be_the_time_limit():
    episodes = from_lerobot(lerobot(3, "next.done", range(3)))
    assert [(each.length, each.terminated) for each in episodes] == [(12, True), (19, False), (16, True)]


def test_a_table_of_steps_keeps_the_action_that_ends_an_episode():
    rows = "1,2,0,0,no\n1,1,0,0,no\n1,0,0,2,yes\n2,0,0,2,yes\n3,2,0,0,no\n3,1,0,1,no\n4,2,1,0,no\n"
    Path("steps.csv").write_text("episode,x,speed,action,terminated\n" + rows)
    with pytest.raises(tiller.TillerError, match="--columns episode=trial observation="):
        tiller.clone(data="steps.csv")
    named = {"data": "steps.csv", "columns": {"observation": "x,speed"}}
    clips = [each.items[0] for each in read_feedback(None, "data", resolve(Clone, named), Clip)]
    assert [(each.actions.ravel().tolist(), each.terminated) for each in clips] == [
        ([0, 0, 2], True),
        ([2], True),
        ([0], False),
    ]
    assert clips[0].observations[:, 0].tolist() == [2, 1, 0, 0]
    reward = tiller.fit(data=[{"clip": each.as_json(), "rating": at} for at, each in enumerate(clips)], held_out=0).run
    assert tiller.score(reward, **named).scored == 3


def test_a_gap_in_a_vector_is_named():
    with pytest.raises(tiller.TillerError, match="column 'obs_0' has no number"):
        tiller.clone(data=[{"obs_0": "", "obs_1": 1, "action": 0}, {"obs_0": 1, "obs_1": 2, "action": 0}])


def test_a_row_follows_the_last_one_despite_rounding():
    rows = [{"obs": at / 3, "action": 0, "next_obs": np.float32((at + 1) / 3).item()} for at in range(5)]
    assert [each.items[0].length for each in read_feedback(None, "data", resolve(Clone, {"data": rows}), Clip)] == [5]


def test_a_model_watches_the_videos_and_its_answers_fit_a_reward():
    import base64
    import io

    from PIL import Image

    def by_brightness(request):
        addresses = [part["image_url"]["url"] for part in request["messages"][0]["content"] if "image_url" in part]
        first, second = (Image.open(io.BytesIO(base64.b64decode(each.partition(",")[2]))) for each in addresses)
        return "Clip A" if first.getpixel((200, 200)) > second.getpixel((200, 200)) else "Clip B"

    with endpoint(by_brightness) as server:
        tiller.label("f.db", data=lerobot(3), teacher="llm:m", labels=20, **server.options)
    answers = [each for each in stored("f.db") if each.value["first_wins"] is not None]
    assert len(answers) > 15 and max(clip.length for each in answers for clip in each.items) == 20
    starts = [[clip.observations[0, 0] for clip in each.items] for each in answers]
    assert [each.value["first_wins"] for each in answers] == [first > second for first, second in starts]
    dark, bright = tiller.load_reward(tiller.fit(data="f.db", held_out=0).run).score(
        [[9, 1], [200, 1]], [0, 0.4], [[14, 1], [205, 1]]
    )
    assert bright > dark


@pytest.mark.parametrize(
    ("video", "message"),
    [
        ("gone.mp4", "no such file"),
        ("list.mp4", "cannot play"),
        ({"path": "a.mp4", "start": 0.2, "end": 9}, "ends after"),
        ({"path": "a.mp4", "start": 2, "end": 1}, "a later end"),
    ],
)
def test_a_video_that_cannot_be_the_clips_is_refused(video, message):
    write_video("clips/a.mp4", range(10))
    Path("clips/list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    sides = {name: {"observations": [0, at], "actions": [1], "video": video} for at, name in enumerate("ab")}
    Path("clips/pairs.jsonl").write_text(json.dumps({f"clip_{name}": each for name, each in sides.items()}))
    with endpoint() as server, pytest.raises(tiller.TillerError, match=message):
        tiller.label("f.db", data="clips/pairs.jsonl", teacher="llm:m", **server.options)


def test_a_whole_video_is_spread_over_its_clip():
    write_video("a.mp4", range(0, 210, 10))
    clip = Clip(np.zeros((5, 1)), np.zeros((4, 1)), videos=(Video("a.mp4"),))
    assert greys_of(clip) == pytest.approx([0, 50, 100, 150, 200], abs=3)


def paired(liking, count=60, noise=0.0):
    random = np.random.default_rng(0)
    arrays = {
        f"obs_{side}": random.normal(size=(count, 1, 3)) + random.normal(size=(count, 4, 3)) / 9 for side in (1, 2)
    }
    arrays |= {f"action_{side}": random.normal(size=(count, 4, 1)) for side in (1, 2)}
    gaps = liking(arrays["obs_2"]).mean(1) - liking(arrays["obs_1"]).mean(1) + noise * random.normal(size=count)
    np.savez("pairs.npz", **arrays, label=(gaps > 0).astype(float))
    return "pairs.npz"


def test_folds_choose_a_line_for_few_noisy_labels_and_a_network_for_a_curve():
    straight = tiller.fit(data=paired(lambda seen: seen[..., 0], noise=1), folds=2)
    assert (straight.capacity, straight.trained_on, straight.held_out) == ("linear", 60, 60)
    assert straight.accuracy_interval[0] > 0.5 and "learning_curve" in straight
    curved = tiller.fit(data=paired(lambda seen: -np.abs(seen[..., 0]), 150), held_out=0.2, epochs=100)
    assert curved.capacity != "linear" and curved.accuracy > 0.75
    audited = tiller.audit(straight.run, data=paired(lambda seen: -seen[..., 0], 90))
    assert "reversed_labels" in [each["code"] for each in audited.findings]


def test_pairs_that_share_episodes_are_all_learned_from(capsys):
    random = np.random.default_rng(0)
    clips = [Clip(random.normal(size=(3, 2)), np.zeros((2, 1)), episode=str(at % 40)) for at in range(160)]
    pairs = random.permutation(np.array(clips, object)).reshape(-1, 2)
    rows = [
        as_lossless(preference(a, b, float(a.observations[1:, 0].sum() > b.observations[1:, 0].sum())))
        for a, b in pairs
    ]
    result = tiller.fit(data=rows, epochs=20)
    assert (result.trained_on, result.folds) == (80, 5) and 20 < result.held_out < 80
    assert f"{80 - result.held_out} judgements compare things from two folds" in capsys.readouterr().err


@given(st.lists(st.lists(st.integers(0, 15), min_size=1, max_size=3), min_size=30, max_size=60), st.integers(0, 9))
def test_no_two_folds_share_a_family(families, seed):
    families = [*families, *([20 + at] for at in range(3))]
    own = [{family for at in part for family in families[at]} for part in folds(families, 3, seed)]
    assert sum(map(len, own)) == len(set().union(*own))


@given(st.lists(st.tuples(st.integers(1, 60), st.booleans()), min_size=1, max_size=8), st.integers(1, 20))
def test_no_clip_misleads_by_where_it_is_cut(shapes, length):
    episodes = [Clip(np.arange(steps + 1.0)[:, None], np.zeros((steps, 1)), ended) for steps, ended in shapes]
    for cut in varied_clips(episodes, 50, length, np.random.default_rng(0)):
        episode = episodes[cut.episode]
        if not episode.cut(cut.steps).terminated:
            assert len(cut.steps) == length
            assert not episode.terminated or episode.length - cut.steps.stop >= length / 4


def test_returns_stop_at_an_episodes_end_and_only_an_ending_drops_the_future():
    episodes = [Clip(np.zeros((steps + 1, 1)), np.zeros((steps, 1)), ended) for steps, ended in ((4, True), (2, False))]
    returns, discounts, last = _n_step(episodes, np.array([1.0, 2, 4, 8, 16, 32]), 0.5)
    assert returns.tolist() == [3, 6, 8, 8, 32, 32] and last.tolist() == [2, 3, 3, 3, 5, 5]
    assert discounts.tolist() == [0.125, 0, 0, 0, 0.25, 0.5]


class Detour(gym.Env):
    """The first action sets which of two rooms comes next, and only the second room's reward tells them apart."""

    observation_space, action_space = gym.spaces.Dict(room=gym.spaces.Box(0, 2, (1,))), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.room = 0
        return {"room": np.float32([0])}, {}

    def step(self, action):
        before, self.room = self.room, self.room or 1 + action
        return {"room": np.float32([self.room])}, float(before == 2 and action == 0), bool(before), False, {}


def in_the_far_room(observations, actions, reached):
    return (observations[:, 0] == 2) * (actions[:, 0] == 0)


def test_training_on_logs_finds_the_rare_good_way_where_cloning_does_not():
    ways = [(0, 0)] * 12 + [(1, 1)] * 4 + [(1, 0)] * 3
    logs = [
        {
            "clip": {
                "observations": [0, 1 + first, 1 + first],
                "actions": [first, second],
                "terminated": True,
                "episode": at,
            }
        }
        for at, (first, second) in enumerate(ways)
    ]
    trained = tiller.train(data=logs, reward=in_the_far_room, steps=500, save_every=1)
    cloned = tiller.clone(data=logs, epochs=60, held_out=0)
    assert [tiller.eval(each.run, env=Detour, episodes=1)["return"] for each in (trained, cloned)] == [1, 0]
    assert trained.recorded_return == pytest.approx(3 / 19) and "return" not in trained
    assert tiller.load_policy(trained.run).act({"room": [0]}) == 1
    assert tiller.resume(trained.run, steps=520, reward=in_the_far_room).gradient_steps == 520
    with_options = tiller.eval(trained.run, env=lambda kind: kind(), env_option={"kind": Detour}, episodes=1)
    assert with_options["return"] == 1
    with pytest.raises(tiller.TillerError, match="name the environment"):
        tiller.eval(trained.run)
    with pytest.raises(tiller.TillerError, match="made from clips whose actions"):
        tiller.eval(trained.run, env=Aim)
    with pytest.raises(tiller.TillerError, match="inverse RL needs --env"):
        tiller.fit(data=logs)


def test_logs_with_endings_are_not_trained_on_under_a_reward_that_never_saw_one():
    random = np.random.default_rng(0)

    def clip(steps, terminated=False):
        return Clip(random.normal(size=(steps + 1, 2)), random.normal(size=(steps, 1)), terminated)

    pairs = [as_lossless(preference(clip(3), clip(3))) for _ in range(12)]
    logs = [as_lossless(Judgement("demonstration", (each,), {})) for each in (clip(3, True), clip(6))]
    fit = partial(tiller.fit, data=pairs, epochs=1, folds=0, held_out=0)
    with pytest.raises(tiller.TillerError, match=r"1 of these episodes end early.*--ending good"):
        tiller.train(data=logs, reward=fit().run, steps=2)
    assert tiller.train(data=logs, reward=fit(ending="good").run, steps=2).gradient_steps == 2
