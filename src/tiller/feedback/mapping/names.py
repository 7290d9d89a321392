"""The names that people give to the columns of a feedback file."""

import re

from tiller.feedback.files.rows import spelling
from tiller.feedback.parsing.clips import CLIP_COLUMNS
from tiller.feedback.parsing.text import COLUMNS
from tiller.feedback.records import OVERALL

_STEMS = "response", "completion", "answer", "reply", "output", "option", "text", "conversation", "clip"
SIDES = [(f"{stem}{gap}{a}", f"{stem}{gap}{b}") for stem in _STEMS for a, b in ("ab", "12") for gap in ("_", "")]
SIDES += [("a", "b"), ("left", "right"), ("response_0", "response_1")]
WINNER = "winner", "preference", "preferred", "choice", "better", "verdict", "vote", "label"
STRENGTH = "strength", "margin"
RANKING, UNRANKED = ("ranking", "ranked"), ("responses", "completions", "replies")
LABEL = "label", "kto_tag", "thumbs"
RATING = OVERALL, "rating", "score", "stars"
CRITIQUE, RECORDING = ("critique", "feedback", "comment"), ("recording", "audio")
CORRECTION = "correction", "corrected", "edited"
VERDICTS = {*WINNER, *STRENGTH, *LABEL, *RATING, "ratings", *CRITIQUE, *CORRECTION}
LABELLER = "labeller", "labeler", "annotator", "rater", "judge", "reviewer", "worker_id", "annotator_id", "labeller_id"
TIME = "time", "timestamp", "date", "created_at", "tstamp"
LICENCE = "licence", "license"
KNOWN = frozenset(
    {
        *COLUMNS,
        *CLIP_COLUMNS,
        *(name for pair in SIDES for name in pair),
        *(*VERDICTS, *RANKING, *UNRANKED, *RECORDING, *LABELLER, *TIME, *LICENCE),
        *("winner_model_a", "winner_model_b", "winner_tie", "original", "demonstration", "given_by", "scale"),
    }
)
RATING_PREFIX, METADATA_PREFIX = "rating:", "metadata."
SCALE, OBJECTIVE = "tiller_scale", "tiller_objective"
UNJUDGED = "unjudged"

_COUNTS = (
    "id ids idx index row line step turn turns seed tokens length count year years month week day num number no nr sr "
    "version position page sheet retries attempts"
)
_MEASURES = (
    "ms s sec secs seconds minutes time timestamp at date duration latency elapsed ttft cost price usd temperature "
    "temp words chars characters len size bytes age port status code logprob logprobs perplexity wait "
    "similarity distance"
)
_NUMBERINGS = "t n # № 序号 序號 编号 編號 行号 番号 번호 номер numéro número nummer"
NOT_A_RATING = re.compile(
    rf"(.*_)?({'|'.join(_COUNTS.split() + _MEASURES.split())})(_?\(.*\))?|{'|'.join(_NUMBERINGS.split())}"
    r"|(n|num|no|max|top|latency|duration|cost|tokens?|time|years|retrieval)_.*|(model_)?confidence|unnamed.*|column_\d+|_.*"
)
"""Numbers that count, name or measure something."""
LIKE_A_VERDICT = re.compile(
    r"rating|rated|score|label|vote|thumb|feedback|grade|quality|helpful|useful|correct|accura|verdict|judg|prefer"
    r"|better|best|winner|liked|satisf|approv|accepted|rejected|chosen|reward|stars|critique|annotation"
    r"|(^|_)(rank|csat|nps|issues?|complaints?|errors?)$"
    r"|bewertung|valoraci|valuation|avalia|оценк|评分|评价|評価|^\d$|\bpick\b|\?$"
)
UPSIDE_DOWN = re.compile(r"(.*_)?(rank|place|thumbs?_?down|downvotes?|dislikes?)(_[ab\d])?")
_FAULTS = "hallucinat|toxic|harm(?!less|on)|unsafe|offens|rude|errors?$|wrong|incorrect|bias|severity|risk|hate|abus"
A_FAULT = re.compile(rf"^(?!(low|no|not|non)_)(.*_)?({_FAULTS})")
LIKE_A_LABELLER = re.compile(r"(annotator|rater|label+er|judge|reviewer|worker|human|expert)_?(\d+|[a-z])(_.*)?")
LIKE_A_PROMPT = re.compile(
    r"(the|user|input|original)?_?(prompt|question|instruction|query)_?(text|asked)?|user_(message|input)"
)
GOOD_IF_YES = re.compile(r"(is_|was_)?(helpful|useful|good|correct|accurate|acceptable|liked|thumbs?_?up|upvoted?)\??")
MAY_HOLD_LABELS = re.compile(r"(user_|human_)?(feedback|rating|vote|verdict|thumbs?|reaction)|score|overall")


def objective_name(name: object) -> str:
    """Normalise an objective's name. The usual names of a plain rating, such as "score", all become `OVERALL`."""
    return OVERALL if spelling(name) in RATING else spelling(name)


def in_words(name: str) -> str:
    """Spell a name as the patterns in this module take it, so that "latencyMs" is "latency_ms"."""
    return spelling(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\w)\.", "_", name)).rstrip("_")
