"""`tiller serve`."""

import time
from contextlib import suppress

from tiller.console import notice
from tiller.labelling.server import listening
from tiller.language.reward.model import open_reward_model
from tiller.language.reward.remote import ROUTE
from tiller.language.reward.route import Batcher, make_app
from tiller.result import Result
from tiller.reward.aggregation import Aggregation
from tiller.settings.rewards import Serve


def main(settings: Serve) -> Result:
    batcher = Batcher(open_reward_model(settings.reward, settings, Aggregation.asked(vars(settings))))
    with suppress(KeyboardInterrupt), listening(make_app(batcher), settings.host, settings.port) as address:
        notice(f"Serving at {address}")
        notice(f"Give that to align as its --reward, or POST to {ROUTE}. Ctrl-C stops.")
        while True:
            time.sleep(1)
    return Result(batcher.counts)
