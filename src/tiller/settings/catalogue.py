"""Every command's settings class, in the order of `tiller --help`."""

from tiller.settings.agents import Clone, Train
from tiller.settings.feedback import Erase, Export, Import, Show, Undo
from tiller.settings.language import Align, Doctor, Dpo, Generate, Kto, Merge, Sft
from tiller.settings.options import Settings
from tiller.settings.people import Label, Loop
from tiller.settings.rewards import Audit, Fit, Score, Serve
from tiller.settings.runs import Demo, Eval, Report, Resume, Watch

_KINDS: list[type[Settings]] = [
    *(Demo, Import, Show, Export, Undo, Erase, Label),
    *(Fit, Score, Audit, Serve),
    *(Train, Clone, Sft, Dpo, Kto, Align, Loop),
    *(Eval, Generate, Merge, Report, Watch, Resume, Doctor),
]
COMMANDS = {kind.command: kind for kind in _KINDS}
PYTHON_NAMES = {name: name for name in COMMANDS} | {"import": "import_feedback"}
