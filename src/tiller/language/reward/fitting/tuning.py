"""Tuning the backbone from a fitted head, for as long as that validates better."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch

from tiller.console import track
from tiller.language.models.adapters import add_lora, fold_trained
from tiller.language.models.quantised import USUAL_RANK
from tiller.language.reward.backbones.base import Backbone, token_count
from tiller.language.reward.backbones.timing import announce
from tiller.language.reward.features import FeatureReader
from tiller.language.reward.fitting.fixed_features import FixedFeatures
from tiller.language.reward.fitting.head import HeadFit
from tiller.language.reward.readout import ReplyFeatures
from tiller.language.reward.storage import save_reward_model
from tiller.reward.fitting import FeedbackObjective, validation_split
from tiller.reward.head import Scores
from tiller.runs.folder import Run
from tiller.settings.rewards import Fit
from tiller.training.optimiser import Optimiser
from tiller.training.runner import train
from tiller.training.seeds import derive_seed, seeded
from tiller.training.supervised import EarlyStopping, SupervisedLoop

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
JUDGEMENTS_THAT_SET_THE_SCALE = 500


def epochs_for(judgements: int, settings: Fit) -> float:
    wanted = UPDATES_WANTED / math.ceil(judgements / settings.batch_size)
    return settings.epochs or round(min(max(wanted, 1), MOST_EPOCHS), 1)


def operations_to_tune(backbone: Backbone, tokens: int, judgements: int, settings: Fit) -> float:
    """Six for each weight and token: two forward, and four back."""
    return 6 * backbone.size * tokens * epochs_for(judgements, settings)


class BackboneTuning:
    """Trains a backbone together with its head.

    `probe` is the head that it starts from, fitted to the frozen features without the judgements that validate.
    """

    def __init__(self, backbone: Backbone, head_fit: HeadFit) -> None:
        self.backbone, self._fit, self._dataset = backbone, head_fit, head_fit.dataset
        self.training, self.validation = validation_split(self._dataset, head_fit.settings.seed)
        self.probe = head_fit.solve(self.training)

    def run(self, run: Run | None, must_beat_the_head: bool) -> bool:
        """Whether the tuned weights were kept. If so, the fit's readout is finished. A `run` gets logs and checkpoints.

        Tuning starts from the fitted head (Kumar et al., 2022), scaled down. At full size it magnifies faint features,
        and the first updates to the backbone swamp them.
        """
        settings, backbone, dataset, probe = self._fit.settings, self.backbone, self._dataset, self.probe
        self._reader = FeatureReader(backbone, dataset.items, self._fit.readout.is_gated)
        self._fit.readout.head = probe.head
        words = backbone.model.get_input_embeddings().weight
        words.requires_grad_(words.numel() <= MOST_TUNED_EMBEDDINGS)
        rank = settings.lora_rank or USUAL_RANK * getattr(backbone.model, "is_quantized", False)
        rate = RATE * min((TUNED_AT / backbone.size) ** 0.5, 20) * (LORA_RATE_FACTOR if rank else 1)
        training = [at for at in self.training if dataset.trust[at] >= TRUST_WORTH_THE_TIME] or self.training
        rate, epochs = settings.lr or float(f"{rate:.2g}"), epochs_for(len(training), settings)
        if run:
            run.decide(settings, lr=rate, epochs=epochs)
        operations = operations_to_tune(backbone, token_count(self._reader.encoded), len(training), settings)
        announce("Tuning the backbone", operations, backbone.compute)

        torch.manual_seed(settings.seed)
        lora = add_lora(backbone.model, rank, None) if rank else None
        heads = [*probe.head.parameters(), *probe.likelihood.parameters()]
        optimiser = Optimiser(
            (backbone.model.parameters(), rate), (heads, HEAD_RATE), max_grad_norm=settings.max_grad_norm
        )
        original = optimiser.copy_weights()
        objective = FeedbackObjective(
            dataset,
            probe.likelihood,
            self._score_with_dropout,
            lambda item: backbone.cost(self._reader.encoded[item]),
            2 * backbone.compute.token_budget,
        )
        stopping = self._stopping(len(training), must_beat_the_head) if self.validation else None
        examples = {at: dataset.items[dataset.about[at][0]].family for at in training}
        loop = SupervisedLoop(objective, examples, optimiser, settings.batch_size, epochs, settings.seed, stopping)

        with torch.no_grad():
            probe.head.weight.mul_(HEAD_SHRINK)
        if run:
            train(run, loop, loop.steps, self._keep)
        else:
            for step in track(range(loop.steps), "tuning"):
                if loop.update(step).last:
                    break
        if stopping:
            optimiser.set_weights(stopping.best_weights or original)
        if lora:
            fold_trained(backbone.model, lora)
        if stopping and stopping.best_weights is None:
            return False
        self._finish()
        return True

    def _stopping(self, judgements: int, must_beat_the_head: bool) -> EarlyStopping:
        items = self._dataset.items_in(self.validation)
        frozen = self._fit.features.of([self._dataset.items[item] for item in items])
        steps_an_epoch = math.ceil(judgements / self._fit.settings.batch_size)
        return EarlyStopping(
            lambda: self._validation_loss(self._read(items)),
            max(FEWEST_UPDATES_A_CHECK, steps_an_epoch // CHECKS_AN_EPOCH),
            PATIENCE,
            self._validation_loss(frozen) if must_beat_the_head else math.inf,
            SLACK,
        )

    def _validation_loss(self, standard: ReplyFeatures) -> float:
        return self._fit.loss(self.probe.likelihood, standard, self.validation)

    @torch.no_grad()
    def _read(self, items: Sequence[int]) -> ReplyFeatures:
        return self._fit.readout.standardised(self._reader.read(items))

    def _score_with_dropout(self, items: Sequence[int]) -> Scores:
        torch.manual_seed(
            derive_seed(self._fit.settings.seed, "dropout", sum(items))
        )  # so that a resumed run repeats it
        readout, model = self._fit.readout, self.backbone.model
        model.base_model.train()  # dropping a feature outright would dwarf its standard deviation
        try:
            return readout.raw_scores(readout.standardised(self._reader.read(items, own=True)))
        finally:
            model.eval()

    def _sample(self) -> list[int]:
        order = torch.randperm(len(self._dataset.about), generator=seeded(self._fit.settings.seed, "scale"))
        return order[:JUDGEMENTS_THAT_SET_THE_SCALE].tolist()

    def _keep(self, folder: Path) -> None:
        self._fit.readout.normalise(self._read(self._dataset.items_in(self._sample())))
        save_reward_model(self.backbone, self._fit.readout, folder)

    def _finish(self) -> None:
        numbers, fit = self._sample(), self._fit
        judgements = [self._dataset.judgements[at] for at in numbers]
        fit.features = FixedFeatures(
            self.backbone, judgements, fit.dataset.names, fit.settings, fit.readout, cached=False
        )
        fit.finish(numbers)
