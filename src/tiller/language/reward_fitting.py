"""Fitting a text reward model: first the head alone, then all weights for as long as that validates better."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from tiller.console import notice
from tiller.feedback.records import OVERALL, Reply
from tiller.language.backbone import Backbone
from tiller.language.loading import add_lora
from tiller.language.reader import Reader
from tiller.language.readout import Reading, Readout, scores_under
from tiller.language.reward_model import save_reward_model
from tiller.optimise.batching import derive_seed, seeded
from tiller.optimise.optimiser import Optimiser
from tiller.optimise.supervised import EarlyStopping, SupervisedLoop
from tiller.reward.evidence import Evidence
from tiller.reward.fitting import FeedbackObjective, validation_split
from tiller.reward.head import Head, Scores
from tiller.reward.likelihood import Likelihood
from tiller.reward.linear import LinearFit, LinearProblem, Scorer
from tiller.runs.folder import Run
from tiller.runs.training import train
from tiller.settings.rewards import Fit

RATE, TUNED_AT = 1e-4, 11e6
"""The learning rate for as many weights as all-MiniLM-L6-v2 has besides embeddings. Larger models get less."""
MOST_TUNED_EMBEDDINGS = 25e6
"""In a larger table most words are seen too rarely to repay the time and memory."""
LORA_RATE_FACTOR = 10
HEAD_RATE, HEAD_SHRINK = 3e-5, 0.1
UPDATES_WANTED, MOST_EPOCHS = 200, 10
CHECKS_AN_EPOCH, FEWEST_UPDATES_A_CHECK = 6, 10
PATIENCE, SLACK = 4, 0.15
TRUST_WORTH_THE_TIME = 0.15
NATS_WORTH_TUNING_ON, NATS_WORTH_LOSING_THE_PROMPT_FOR = 100, 3
QUICK_TUNING = 1e12
"""Weights × tokens: about half a minute an epoch on a laptop."""
JUDGEMENTS_THAT_SET_THE_SCALE = 500


@dataclass
class TextFit:
    """`readout` is new and is given its scales here, unless it comes from an `earlier` model."""

    backbone: Backbone
    readout: Readout
    earlier: bool
    evidence: Evidence[Reply]
    settings: Fit
    run: Run
    tuned: bool = False
    labellers: dict[str, dict[str, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._reader = Reader(self.backbone, self.evidence.items, gated=len(self.evidence.names) > 1)

    def fit(self) -> None:
        settings, everything = self.settings, self.evidence.everything
        with torch.no_grad():
            reading = self._reader.read(label="reading", cached=True)
        if not self.earlier:
            self._set_scales(reading)
        start, precision = self.readout.head, None
        if settings.weigh_labellers:
            self.labellers = self._problem(start, reading, everything).weigh_labellers()

        training, validation = validation_split(self.evidence, settings.seed)
        if settings.backbone == "tuned" or (settings.backbone == "auto" and validation):
            probe = self._problem(start, reading, training).fit()
            precision = probe.precision
            if settings.backbone == "auto" and not self._worth_tuning(probe):
                notice("These labels are too few or too noisy to tune the backbone on; --backbone tuned tries anyway.")
                if found := self._without_prompts(start, reading, training, probe):
                    reading, precision = found
            elif self._tune(probe, reading, training, validation):
                self.tuned = True
            else:
                notice("Tuning the backbone did not beat the head alone, so the backbone stays as it was.")
        if self.tuned:
            self._finish(*self._read_a_sample())
            return
        probe = self._problem(start, reading, everything).fit(precision)
        self.readout.head = probe.head
        if not self.run.read_log("metrics"):
            self.run.log(0, {"seconds": 0.0, "loss": self._loss(probe.likelihood, reading, everything)})
        self._finish(reading, everything)

    def _worth_tuning(self, probe: LinearFit) -> bool:
        """With little signal, validation could not tell a real gain from luck, so only a quick try is worth making."""
        weights = sum(weight.numel() for weight in self.backbone.model.parameters())
        tokens = sum(len(branch.tail) for branch in self._reader.branches)
        return probe.explained >= NATS_WORTH_TUNING_ON or weights * tokens <= QUICK_TUNING

    def _without_prompts(
        self, start: Head, reading: Reading, training: list[int], probe: LinearFit
    ) -> tuple[Reading, float] | None:
        """A long prompt can drown the reply in a frozen model's one vector. If so, go on with the replies alone."""
        if self.earlier or len(self.evidence.names) > 1 or not any(item.prompt for item in self.evidence.items):
            return None
        join, self.backbone.join = self.backbone.join, "reply alone"
        with torch.no_grad():
            alone = Reader(self.backbone, self.evidence.items, gated=False).read(label="reading", cached=True)
        self._set_scales(alone)
        rival = self._problem(start, alone, training).fit()
        if rival.explained > probe.explained + NATS_WORTH_LOSING_THE_PROMPT_FOR:
            notice("The replies alone validate better, so this model ignores the prompt; --backbone frozen keeps it.")
            return alone, rival.precision
        self.backbone.join = join
        self._set_scales(reading)
        return None

    def _set_scales(self, reading: Reading) -> None:
        readout, evidence = self.readout, self.evidence
        for name, values in vars(reading).items():
            getattr(readout, name).adapt(values)
        readout.head.units.centre.copy_(evidence.units.centre[:-1])
        readout.head.units.spread.copy_(evidence.units.spread[:-1])
        pairs = torch.tensor([about[:2] for about in evidence.about if len(about) > 1])
        if len(pairs) > len(evidence.about) / 2:  # what a prompt adds to both of its replies teaches nothing
            gaps = reading.features[pairs[:, 0]] - reading.features[pairs[:, 1]]
            readout.features.spread = (gaps.square().mean(0) / 2).sqrt().clamp(min=0.01 * readout.features.spread)
        # A model may have dead features. Magnified, they would explode as soon as tuning stirred them.
        readout.features.spread.clamp_(min=0.3 * float(readout.features.spread.median()))

    def _problem(self, start: Head, reading: Reading, numbers: Sequence[int], gate_only: bool = False) -> LinearProblem:
        def scorer(items: Sequence[int]) -> Scorer:
            standard = self.readout.standardised(reading.at(items))
            return lambda head: scores_under(head, standard)

        return LinearProblem(self.evidence, numbers, scorer, start, self.settings.seed, gate_only)

    @torch.no_grad()
    def _loss(self, likelihood: Likelihood, reading: Reading | None, numbers: Sequence[int]) -> float:
        """At the best scale of the scores. They are normalised in the end, so mere overconfidence is no fault."""
        batch = self.evidence.batch(numbers)
        scores = self.readout.raw_scores(reading.at(batch.items) if reading else self._reader.read(batch.items))
        scales = [1.0] if self.evidence.sets_its_own_scale else torch.logspace(-1, 1, 41).tolist()
        losses = (likelihood(replace(scores, total=scale * scores.total), batch) for scale in scales)
        return min(float((loss * self.evidence.trust[batch.numbers]).mean()) for loss in losses)

    def _tune(self, probe: LinearFit, reading: Reading, training: list[int], validation: list[int]) -> bool:
        """Tuning starts from the fitted head (Kumar et al., 2022), scaled down.

        At full size it magnifies faint features, and the first updates to the backbone swamp them.
        """
        settings, model, evidence = self.settings, self.backbone.model, self.evidence
        self.readout.head = probe.head
        words = model.get_input_embeddings().weight
        size = sum(weight.numel() for weight in model.parameters() if weight is not words)
        words.requires_grad_(words.numel() <= MOST_TUNED_EMBEDDINGS)
        rate = RATE * min((TUNED_AT / size) ** 0.5, 20) * (LORA_RATE_FACTOR if settings.lora_rank else 1)
        training = [at for at in training if evidence.trust[at] >= TRUST_WORTH_THE_TIME] or training
        steps_an_epoch = math.ceil(len(training) / settings.batch_size)
        epochs = min(max(UPDATES_WANTED / steps_an_epoch, 1), MOST_EPOCHS)
        settings = self.run.decide(settings, lr=float(f"{rate:.2g}"), epochs=round(epochs, 1))
        assert settings.lr and settings.epochs
        torch.manual_seed(settings.seed)
        lora = add_lora(model, settings.lora_rank, None) if settings.lora_rank else None
        heads = [*probe.head.parameters(), *probe.likelihood.parameters()]
        optimiser = Optimiser(
            (model.parameters(), settings.lr), (heads, HEAD_RATE), max_grad_norm=settings.max_grad_norm
        )
        original = optimiser.copy_weights()

        objective = FeedbackObjective(
            evidence,
            probe.likelihood,
            self._score_with_dropout,
            lambda item: self.backbone.cost(self._reader.branches[item]),
            2 * self.backbone.compute.token_budget,
        )
        stopping = None
        if validation:
            stopping = EarlyStopping(
                lambda: self._loss(probe.likelihood, None, validation),
                max(FEWEST_UPDATES_A_CHECK, steps_an_epoch // CHECKS_AN_EPOCH),
                PATIENCE,
                self._loss(probe.likelihood, reading, validation) if settings.backbone == "auto" else math.inf,
                SLACK,
            )
        examples = {at: evidence.items[evidence.about[at][0]].family for at in training}
        loop = SupervisedLoop(
            objective, examples, optimiser, settings.batch_size, settings.epochs, settings.seed, stopping
        )

        def keep(folder: Path) -> None:
            self.readout.normalise(self._read_a_sample()[0])
            save_reward_model(self.backbone, self.readout, folder)

        with torch.no_grad():
            probe.head.weight.mul_(HEAD_SHRINK)
        train(self.run, loop, loop.steps, keep)
        if stopping:
            optimiser.set_weights(stopping.best_weights or original)
        if lora:
            lora.merge_and_unload()
        return stopping is None or stopping.best_weights is not None

    def _score_with_dropout(self, items: Sequence[int]) -> Scores:
        torch.manual_seed(derive_seed(self.settings.seed, "dropout", sum(items)))  # so that a resumed run repeats it
        self.backbone.model.base_model.train()  # dropping a feature outright would dwarf its spread
        try:
            return self.readout.raw_scores(self._reader.read(items, own=True))
        finally:
            self.backbone.model.eval()

    @torch.no_grad()
    def _read_a_sample(self) -> tuple[Reading, list[int]]:
        order = torch.randperm(len(self.evidence.about), generator=seeded(self.settings.seed, "scale"))
        numbers = order[:JUDGEMENTS_THAT_SET_THE_SCALE].tolist()
        return self._reader.read(self.evidence.items_in(numbers), "normalising"), numbers

    def _finish(self, reading: Reading, numbers: Sequence[int]) -> None:
        """`reading` is of the items in these judgements. The gate is fitted last, to the finished objectives."""
        judgements, names = self.evidence.judgements, self.evidence.names
        if self.settings.debias_length:
            self.readout.take_out_verbosity(reading)
        of_the_whole = [at for at in numbers if OVERALL in judgements[at].value.get("ratings", [OVERALL])]
        if len(names) > 1 and of_the_whole:
            head = self.readout.head.copy()
            head.gate_weight.data.zero_()
            rows = {item: row for row, item in enumerate(self.evidence.items_in(numbers))}
            by_item = reading.at([rows.get(item, 0) for item in range(len(self.evidence.items))])
            fitted = self._problem(head, by_item, of_the_whole, gate_only=True).fit()
            self.readout.head = fitted.head
        self.readout.normalise(reading)
