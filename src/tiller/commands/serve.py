"""`tiller serve`."""

from tiller.errors import TillerError
from tiller.language.reward.opening import open_terms
from tiller.language.serving.client import ROUTE
from tiller.language.serving.server import Batcher, make_app
from tiller.result import Result
from tiller.reward.aggregation import Aggregation
from tiller.settings.rewards import Serve
from tiller.web.server import serve_until_interrupted


def main(settings: Serve) -> Result:
    (term,) = open_terms(settings.reward, (), settings, Aggregation.asked(vars(settings)))
    if not term.model:
        raise TillerError(f"serve offers a fit run or a sequence classifier, and {term.name} is neither")
    batcher = Batcher(term.model)
    greeting = f"Serving at {{}}\nGive that to align as its --reward, or POST to {ROUTE}. Ctrl-C stops."
    serve_until_interrupted(make_app(batcher), settings.host, settings.port, greeting)
    return Result(batcher.counts)
