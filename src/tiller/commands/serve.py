"""`tiller serve`."""

from tiller.language.reward.model import open_reward_model
from tiller.language.reward.remote import ROUTE
from tiller.language.reward.route import Batcher, make_app
from tiller.result import Result
from tiller.reward.aggregation import Aggregation
from tiller.settings.rewards import Serve
from tiller.web.server import serve_until_interrupted


def main(settings: Serve) -> Result:
    batcher = Batcher(open_reward_model(settings.reward, settings, Aggregation.asked(vars(settings))))
    greeting = f"Serving at {{}}\nGive that to align as its --reward, or POST to {ROUTE}. Ctrl-C stops."
    serve_until_interrupted(make_app(batcher), settings.host, settings.port, greeting)
    return Result(batcher.counts)
