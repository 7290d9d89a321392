import gc
import os
import signal

os.environ["OMP_NUM_THREADS"] = "1"  # the workers share the cores; child processes must round alike

import pytest
from hypothesis import settings

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
SLOW_FIXTURES = {"browsers", "reward_run", "grid_reward", "default_backbones"}


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="let the tests see the GPU; -k cuda picks those for it")
    parser.addoption("--full", action="store_true", help="run only the tests marked full, which download real models")
    parser.addoption("--quick", action="store_true", help="skip what trains, opens a browser or is marked slow")


def pytest_configure(config):
    if not config.getoption("--full"):
        os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"
    if not config.getoption("--gpu"):  # most tests compare with a CPU's exact results
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


def pytest_collection_modifyitems(config, items):
    gc.freeze()  # or every full collection walks through all of PyTorch and transformers
    gc.set_threshold(20_000)
    items[:] = [item for item in items if bool(item.get_closest_marker("full")) == config.getoption("--full")]
    if config.getoption("--quick"):
        items[:] = [
            item for item in items if "slow" not in item.keywords and SLOW_FIXTURES.isdisjoint(item.fixturenames)
        ]


@pytest.fixture(scope="session", autouse=True)
def train_nothing_if_quick(request):
    """Every command that trains begins a run."""
    if request.config.getoption("--quick"):
        from tiller.runs.folder import Run

        Run.begin = lambda *_, **__: pytest.skip("it trains")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Folders of tiny models with random weights, by name."""
    import tiny

    return tiny.build_all(tmp_path_factory.mktemp("models"))


@pytest.fixture
def default_backbones(models, monkeypatch):
    """Tiny stand-ins for those that `fit` chooses from. The only English that they know is the tests' own words."""
    from tiller.language.reward.backbones import choice

    monkeypatch.setattr(choice, "SMALL", choice.Candidate(models["llama"], 1))
    for name in "MEDIUM", "LARGE":
        monkeypatch.setattr(choice, name, choice.Candidate(models["gpt2"], 1e5))
    monkeypatch.setattr(choice, "MULTILINGUAL", models["bert"])
    monkeypatch.setattr(choice, "EMBEDDING", models["classifier"])


@pytest.fixture(scope="session")
def reward_run(models, tmp_path_factory):
    """A fitted reward model that likes kind words."""
    import tiny

    import tiller

    out = tmp_path_factory.mktemp("reward") / "run"
    return tiller.fit(model=models["bert"], data=tiny.pairs(200), backbone="frozen", folds=0, out=out).run


@pytest.fixture(scope="session")
def grid_reward(tmp_path_factory):
    """The grid's three objectives, learned from simulated ratings."""
    import tiller

    return tiller.fit(env="tiller/GridWorld-v0", simulate=500, out=tmp_path_factory.mktemp("grid") / "run").run


@pytest.fixture(scope="session", autouse=True)
def keep_out_of_the_users_cache(tmp_path_factory):
    os.environ["TILLER_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def work_in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILLER_CACHE", str(tmp_path / ".cache"))


@pytest.fixture(autouse=True)
def draw_only_where_it_is_tested(request, monkeypatch):
    """A run's figures take longer than most of these runs do."""
    if "draws" not in request.keywords:
        for name in "monitoring.reporting.report._curves", "agents.training.picture", "agents.reward.job._picture":
            monkeypatch.setattr(f"tiller.{name}", lambda *_: {})
        monkeypatch.setattr("tiller.monitoring.plots.intervals", lambda *_: "")


@pytest.fixture
def rough_fits(monkeypatch):
    """For a test that needs a reward to be fitted, but not well."""
    from scipy.optimize import minimize

    monkeypatch.setattr("tiller.reward.linear.PRECISIONS", [16.0])
    monkeypatch.setattr("tiller.agents.imitation.guided_cost.STEPS_A_ROUND", 100)
    monkeypatch.setattr(
        "tiller.maths.lbfgs.minimize", lambda *given, options, **rest: minimize(*given, options={"maxiter": 3}, **rest)
    )


@pytest.fixture
def cli(capsys):
    """Run the command line in this process. Returns the exit status, standard output and standard error."""
    from tiller.cli import main

    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
