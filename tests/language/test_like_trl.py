"""The losses of GRPO's and DPO's variants, and their gradients, equal TRL's on the same batch."""

from dataclasses import replace

import pytest
import tiny
import torch
import transformers as hf
from torch.testing import assert_close

from tiller.feedback.records import Reply
from tiller.language.generation.sampler import LocalSampler
from tiller.language.models.chat import Continuation
from tiller.language.models.trainable import load_decoder
from tiller.language.trainers import recipes
from tiller.language.trainers.actor import LanguageActor
from tiller.language.trainers.objectives import DirectPreference, PreferencePair
from tiller.settings.language import Align
from tiller.training.optimiser import Optimiser
from tiller.training.policy_loop import PolicyLoop
from tiller.training.rollout import Rollout
from tiller.training.supervised import measure

pytestmark = pytest.mark.slow
ON_A_CPU = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none"}
GSPO = {"importance_sampling_level": "sequence", "loss_type": "grpo", "epsilon": 3e-4, "epsilon_high": 4e-4}


@pytest.fixture
def moved(models):
    """The folder of a policy that has moved some way from the tiny Llama. TRL misplaces a padded GPT-2's tokens."""
    model = hf.AutoModelForCausalLM.from_pretrained(models["llama"])
    with torch.no_grad():
        model.model.norm.weight.mul_(2.5)
    model.save_pretrained("moved")
    hf.AutoTokenizer.from_pretrained(models["llama"]).save_pretrained("moved")
    return "moved"


def assert_same_gradient(ours, theirs):
    found, expected = (
        {name: each.grad.to_dense() for name, each in model.named_parameters()} for model in (ours, theirs)
    )
    assert max(each.abs().max() for each in expected.values()) > 1e-3
    assert_close(found, expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("algo", "options", "config"),
    [
        ("grpo", {}, {"loss_type": "dapo"}),
        ("grpo", {"scale_advantages": "batch"}, {"loss_type": "dapo", "scale_rewards": "batch"}),
        ("dapo", {}, {"loss_type": "dapo", "epsilon_high": 0.28}),
        ("dr-grpo", {}, {"loss_type": "dr_grpo", "scale_rewards": "none"}),
        ("gspo", {}, GSPO),
        ("cispo", {}, {"loss_type": "cispo", "epsilon_high": 5.0}),
        ("cispo", {"clip_high": 0.1}, {"loss_type": "cispo", "epsilon_high": 1.1}),
    ],
)
def test_a_variant_of_grpo(models, moved, algo, options, config):
    import trl
    from datasets import Dataset

    scores = [0, 1, 1, 0.5, 2, 2, 2, 2, 0, 0, 0, 3]
    sizes = {"per_device_train_batch_size": 12, "num_generations": 4, "max_completion_length": 6, "num_iterations": 2}
    stops = {"generation_kwargs": {"sequence_bias": [[[hf.AutoTokenizer.from_pretrained(moved).eos_token_id], 4.0]]}}
    config = trl.GRPOConfig("trl", temperature=0.7, disable_dropout=True, **ON_A_CPU, **sizes, **stops, **config)
    theirs = trl.GRPOTrainer(models["llama"], lambda **_: scores, config, Dataset.from_list(tiny.prompts(3)))
    theirs.model.train()
    theirs.current_gradient_accumulation_steps = 1
    rows = [row for row in tiny.prompts(3) for _ in range(4)]
    batch = theirs._generate_and_score_completions(rows)  # noqa: SLF001
    theirs.model.load_state_dict(hf.AutoModelForCausalLM.from_pretrained(moved).state_dict())
    (expected := theirs.compute_loss(theirs.model, batch)).backward()

    mask, old = batch["completion_mask"].bool(), batch["old_per_token_logps"]
    assert len(set(mask.sum(1).tolist())) > 2
    prompts, replies = (
        [
            tuple(ids[kept.bool()].tolist())
            for ids, kept in zip(batch[f"{part}_ids"], batch[f"{part}_mask"], strict=True)
        ]
        for part in ("prompt", "completion")
    )
    last = torch.arange(mask.shape[1]) == mask.sum(1, keepdim=True) - 1
    rollout = Rollout(torch.tensor(scores)[:, None] * last, mask, last, last & False, old, old, group_size=4)
    rollout = replace(rollout, whole_rows=True, inputs=list(map(Continuation, prompts, replies)))

    policy = load_decoder(moved, tiny.CPU)
    settings = Align(model=moved, prompts=[], reward="exact", algo=algo, max_new_tokens=6, **options)
    settings = replace(settings, **recipes.defaults_of_the_algorithm(settings) | options)
    actor, algorithm = (
        LanguageActor(policy, LocalSampler(policy), None, None, [], [], 3, 4, 6, 0.7),
        recipes.algorithm_of(settings),
    )
    loop = PolicyLoop(actor, algorithm, Optimiser((policy.model.parameters(), 0.1), max_grad_norm=0))
    found = loop.accumulate_gradient(rollout, mask.flatten().nonzero()[:, 0], *algorithm.advantage(rollout), False)
    assert found["loss"] == pytest.approx(expected.item(), abs=1e-5)
    assert found["trained"] < 1 and (found["clipped"] > 0 or config.epsilon_high == 5)
    assert_same_gradient(policy.model, theirs.model)


@pytest.mark.parametrize(
    ("options", "config"),
    [
        ({}, {}),
        ({"loss": "ipo"}, {"loss_type": ["ipo"]}),
        ({"loss": "length-normalised"}, {"loss_type": ["sigmoid_norm"]}),
        ({"sft_weight": 0.3}, {"loss_type": ["sigmoid", "sft"], "loss_weights": [1, 0.3]}),
    ],
)
def test_a_variant_of_dpo(models, moved, options, config):
    import trl
    from datasets import Dataset

    rows = [row | {"chosen": row["chosen"] + " film" * at} for at, row in enumerate(tiny.pairs(5))]
    config = trl.DPOConfig("trl", per_device_train_batch_size=5, beta=0.2, **ON_A_CPU, **config)
    names = moved, models["llama"]
    theirs = trl.DPOTrainer(
        *map(hf.AutoModelForCausalLM.from_pretrained, names), args=config, train_dataset=Dataset.from_list(rows)
    )
    (expected := theirs.compute_loss(theirs.model.train(), next(iter(theirs.get_train_dataloader())))).backward()

    policy, reference = (load_decoder(name, replace(tiny.CPU, token_budget=32)) for name in names)
    pairs = [
        PreferencePair(*(policy.encoder.reply(Reply(row["prompt"], row[side])) for side in ("chosen", "rejected")), 1.0)
        for row in rows
    ]
    found = measure(DirectPreference(policy, reference, pairs, 0.2, **options), range(5), learn=True)
    assert found["loss"] == pytest.approx(expected.item(), rel=1e-5)
    for side in "chosen", "rejected":
        logged = theirs._metrics["train"][f"logps/{side}"][0]  # noqa: SLF001
        assert found[f"{side}_log_prob"] == pytest.approx(logged, rel=1e-5)
    assert_same_gradient(policy.model, theirs.model)
