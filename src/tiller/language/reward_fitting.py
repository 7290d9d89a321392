"""Fitting a text reward model: first the head alone, then all weights for as long as that validates better."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from tiller.console import notice
from tiller.feedback.splits import hold_out
from tiller.language.backbone import Backbone
from tiller.language.loading import add_lora
from tiller.language.packing import Branch
from tiller.language.reward_model import Readout, save_reward_model
from tiller.optimise.optimiser import Optimiser
from tiller.optimise.supervised import EarlyStopping, SupervisedLoop, measure
from tiller.reward.evidence import Evidence
from tiller.reward.head import Head, Scores
from tiller.reward.linear import LinearFit, fit_linear
from tiller.reward.objective import FeedbackObjective
from tiller.runs.folder import Run
from tiller.runs.training import train
from tiller.settings.rewards import Fit

RATE, TUNED_AT = 6e-5, 11e6
"""The learning rate for as many weights as all-MiniLM-L6-v2 tunes. Larger models get less."""
LORA_RATE_FACTOR = 10
HEAD_RATE = 3e-5
HEAD_SHRINK = 0.1
UPDATES_WANTED, MOST_EPOCHS = 250, 10
VALIDATION_SHARE, MOST_VALIDATED, FEWEST_VALIDATED = 0.1, 300, 8
CHECKS_AN_EPOCH, FEWEST_UPDATES_A_CHECK, PATIENCE = 6, 10, 3
ITEMS_THAT_SET_THE_SCALE = 1000


@dataclass
class TextFit:
    backbone: Backbone
    readout: Readout
    evidence: Evidence
    branches: Sequence[Branch]
    """The tokens of each of the evidence's items."""
    settings: Fit
    run: Run

    def fit(self) -> str:
        """Returns whether the backbone ended "frozen" or "tuned"."""
        everything = list(range(len(self.evidence.judgements)))
        with torch.no_grad():
            features = self.backbone.features(self.branches, "reading").cpu()
        self._standardise(features)
        share = min(VALIDATION_SHARE, MOST_VALIDATED / len(everything))
        training, validation = hold_out(self.evidence.families(everything), share, self.settings.seed + 1)
        if len(validation) < FEWEST_VALIDATED:
            training, validation = everything, []

        start, precision = self.readout.head, None
        if self.settings.backbone == "tuned" or (self.settings.backbone == "auto" and validation):
            probe = self._fit_head(start, features, training, None)
            if self._tune(probe, features, training, validation):
                self._normalise()
                return "tuned"
            precision = probe.precision
            notice("Tuning the backbone did not beat the head alone, so the backbone stays as it was.")
        probe = self._fit_head(start, features, everything, precision)
        if not self.run.read_log("metrics"):
            self.run.log(0, {"seconds": 0.0, "loss": self._loss(probe, features, everything)})
        self._normalise(features)
        return "frozen"

    def _standardise(self, features: Tensor) -> None:
        """Scale each feature by how it differs between compared replies. What a prompt adds to both teaches nothing."""
        self.readout.inputs.adapt(features)
        pairs = torch.tensor([about[:2] for about in self.evidence.about if len(about) > 1])
        if len(pairs) > len(self.evidence.about) / 2:
            spread = ((features[pairs[:, 0]] - features[pairs[:, 1]]).square().mean(0) / 2).sqrt()
            self.readout.inputs.spread = spread.clamp(min=0.01 * self.readout.inputs.spread)

    def _fit_head(self, start: Head, features: Tensor, numbers: Sequence[int], precision: float | None) -> LinearFit:
        standard = self.readout.inputs(features[self.evidence.items_in(numbers)])

        def score(head: Head, _: Sequence[int]) -> Scores:
            scores: Scores = head(standard, standard[:, :0])
            return scores

        fitted = fit_linear(start, score, self.evidence, numbers, self.settings.seed, precision)
        self.readout.head = fitted.head
        return fitted

    @torch.no_grad()
    def _loss(self, probe: LinearFit, features: Tensor, numbers: Sequence[int]) -> float:
        batch = self.evidence.batch(numbers)
        return float(probe.likelihood(self.readout.scores(features[batch.items]), batch).mean())

    def _tune(self, probe: LinearFit, features: Tensor, training: list[int], validation: list[int]) -> bool:
        """Tuning starts from the fitted head (Kumar et al., 2022), scaled down.

        At full size it magnifies faint features, and the first updates to the backbone swamp them.
        """
        settings, model = self.settings, self.backbone.model
        model.get_input_embeddings().requires_grad_(False)  # most words would be seen too rarely to move well
        size = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
        rate = RATE * min((TUNED_AT / size) ** 0.5, 20) * (LORA_RATE_FACTOR if settings.lora_rank else 1)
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
        original = [weight.detach().to("cpu", copy=True) for weight in optimiser.weights]

        objective = FeedbackObjective(
            self.evidence,
            probe.likelihood,
            lambda items: self.readout.scores(self._features(items)),
            lambda item: self.backbone.cost(self.branches[item]),
            2 * self.backbone.compute.token_budget,
        )
        stopping = None
        if validation:
            stopping = EarlyStopping(
                lambda: measure(objective, validation)["loss"],
                max(FEWEST_UPDATES_A_CHECK, steps_an_epoch // CHECKS_AN_EPOCH),
                PATIENCE,
                self._loss(probe, features, validation) if settings.backbone == "auto" else math.inf,
            )
        examples = {at: self.evidence.families([at])[0][0] for at in training}
        loop = SupervisedLoop(
            objective, examples, optimiser, settings.batch_size, settings.epochs, settings.seed, stopping
        )

        def keep(folder: Path) -> None:
            self._normalise()
            save_reward_model(self.backbone, self.readout, folder)

        with torch.no_grad():
            probe.head.weight.mul_(HEAD_SHRINK)
        train(self.run, loop, loop.steps, keep)
        if stopping:
            optimiser.set_weights(stopping.best_weights or original)
        if lora:
            lora.merge_and_unload()
        return stopping is None or stopping.best_weights is not None

    def _features(self, items: Sequence[int]) -> Tensor:
        return self.backbone.features([self.branches[item] for item in items]).cpu()

    @torch.no_grad()
    def _normalise(self, features: Tensor | None = None) -> None:
        if features is None:
            numbers = torch.randperm(len(self.evidence.about), generator=torch.Generator().manual_seed(0))
            features = self._features(self.evidence.items_in(numbers[: ITEMS_THAT_SET_THE_SCALE // 2].tolist()))
        self.readout.outputs.adapt(self.readout.scores(features).total.mean(0)[:, None])
