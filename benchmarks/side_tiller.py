"""Tiller's side of `run.py`."""

import json
import statistics
import sys
import time
from itertools import pairwise
from pathlib import Path

import tasks
import workloads as w

import tiller
from tiller.allocator import keep_freed_memory


def grpo(shape, steps, precision, lora=False):
    work = w.ROLLOUTS[shape]
    run = tiller.align(
        model=work.located(),
        prompts=work.prompts(steps * w.PROMPTS_A_STEP),
        reward=w.count_characters,
        algo="grpo",
        steps=steps,
        batch_size=w.PROMPTS_A_STEP,
        group_size=w.REPLIES_A_PROMPT,
        max_new_tokens=work.new_tokens,
        temperature=1.0,
        kl_beta=w.KL_BETA,
        reward_kind="model",
        held_out=0,
        lr=w.GRPO_RATE,
        lora_rank=w.LORA_RANK * lora,
        precision=precision,
    ).run
    lines = [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
    print(json.dumps(lines[-1]), file=sys.stderr)
    seconds = [later - earlier for earlier, later in pairwise([0, *(line["seconds"] for line in lines)])]
    length = statistics.mean(line["length"] for line in lines)
    found = {"seconds": w.steady(seconds), "quality": f"{length:.0f} tokens a reply"}
    return found | ({"operations": operations(work, length)} if work.prompt_tokens and not lora else {})


def sums(precision):
    sizes = tasks.SUMS
    result = tiller.align(
        model=w.CHAT,
        prompts=tasks.sums(sizes["steps"] * sizes["prompts"]),
        reward=tasks.right_sum,
        steps=sizes["steps"],
        batch_size=sizes["prompts"],
        group_size=sizes["replies"],
        max_new_tokens=sizes["new_tokens"],
        temperature=tasks.TEMPERATURE,
        algo="grpo",
        lr=w.GRPO_RATE,
        reward_kind="check",
        held_out=0,
        precision=precision,
    )
    lines = [json.loads(line) for line in Path(result.run, "metrics.jsonl").read_text().splitlines()]
    print(json.dumps(lines[-1]), file=sys.stderr)
    return {
        "seconds": lines[-1]["seconds"],
        "quality": f"{statistics.mean(line['reward'] for line in lines):.0%} right",
    }


def episodes(start, steps, precision):
    sizes = tasks.EPISODES
    result = tiller.align(
        model=start,
        env=tasks.desk().Desk,
        prompts=tasks.desk_prompts(steps),
        steps=steps,
        batch_size=sizes["prompts"],
        group_size=sizes["replies"],
        max_turns=sizes["turns"],
        max_new_tokens=sizes["new_tokens"],
        temperature=tasks.TEMPERATURE,
        algo="grpo",
        lr=w.GRPO_RATE,
        reward_kind="check",
        held_out=0,
        precision=precision,
    )
    lines = [json.loads(line) for line in Path(result.run, "metrics.jsonl").read_text().splitlines()]
    print(json.dumps(lines[-1]), file=sys.stderr)
    seconds = [later - earlier for earlier, later in pairwise([0, *(line["seconds"] for line in lines)])]
    right, length = (statistics.mean(line[name] for line in lines) for name in ("reward", "length"))
    return {"seconds": w.steady(seconds), "quality": f"{right:.0%} right, {length:.0f} tokens"}


def to_score(task, target, start, precision):
    options = {"model": start, "prompts": tasks.prompts_of(task, 0)[0], "steps": 1000, "precision": precision}
    return tasks.race(task, target, 3600, lambda reward: tiller.align(reward=reward, **options))


def operations(work, length):
    """In the weights' products of one step: sampling, the reference, and a training pass that costs three."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(work.located()))
    trunk, head = model.num_parameters(exclude_embeddings=True), model.get_output_embeddings().weight.numel()
    replies = w.PROMPTS_A_STEP * w.REPLIES_A_PROMPT * length
    return 5 * 2 * (trunk * (w.PROMPTS_A_STEP * work.prompt_tokens + replies) + head * replies)


def sampling(steps, precision):
    import torch

    from tiller.language.generation.sampler import sample
    from tiller.language.models.compute import Compute
    from tiller.language.models.trainable import load_decoder
    from tiller.settings.common import Hardware

    work, seconds = w.ROLLOUTS["long"], []
    decoder = load_decoder(work.model, Compute.choose(Hardware(precision=precision)), frozen=True)
    prompts = [decoder.encoder.prompt(row["prompt"]) for row in work.prompts(w.PROMPTS_A_STEP)]
    for _ in range(steps):
        began = time.perf_counter()
        sample(decoder, prompts, w.REPLIES_A_PROMPT, work.new_tokens, 1.0, torch.Generator())
        seconds.append(time.perf_counter() - began)
    return {"seconds": w.steady(seconds)}


def supervised(method, pairs, rows, precision, **options):
    model, data, test = w.split_pairs(pairs, rows, method)
    options |= {"lr": w.RATES[method], "batch_size": w.BATCH, "epochs": 1, "precision": precision}
    if method == "fit":  # the kind of model that TRL makes
        options |= {"head": "classifier", "penalise_padding": False}
    result = getattr(tiller, method)(model=model, data=data, eval_data=test, **options)
    quality = f"loss {result['held_out_loss']:.3f}" if method == "sft" else f"accuracy {result['accuracy']:.1%}"
    return {"seconds": result["seconds"], "quality": quality}


def kto(labels, precision):
    data, test = w.split_labels(labels)
    options = {"lr": w.RATES["kto"], "batch_size": w.BATCH, "epochs": 1, "precision": precision}
    result = tiller.kto(model=w.SMALL, data=data, eval_data=test, **options)
    return {"seconds": result["seconds"], "quality": f"AUC {result['auc']:.3f}"}


def sac():
    """Seconds for so many updates of the critic. Only learning is timed."""
    options = {"network": w.SAC_WIDTHS, "batch_size": w.SAC_BATCH, "steps_per_update": 1, "steps": 10 * 512}
    lines = Path(tiller.train(env=w.SAC_ENV, algo="sac", **options).run, "metrics.jsonl").read_text().splitlines()
    pairs = [pair for pair in pairwise(map(json.loads, lines)) if "seconds_update" in pair[1]]
    updates = sum(later["env_steps"] - earlier["env_steps"] for earlier, later in pairs)
    return {"seconds": sum(later["seconds_update"] for _, later in pairs) * w.SAC_UPDATES / updates}


def to_target(env, seeds, algo=None):
    options = {"algo": algo} if algo else {}
    results = [tiller.train(env=env, **options, target_return=w.TARGETS[env], seed=seed) for seed in range(seeds)]
    return w.median_run([(each.seconds, each["steps"], each["target_reached"]) for each in results])


def preferences(seeds):
    results = [tiller.loop(env="Pendulum-v1", teacher="oracle", labels=200, seed=seed) for seed in range(seeds)]
    returns = ", ".join(f"{each['return']:.0f}" for each in results)
    return {"seconds": statistics.median(each.seconds for each in results), "quality": f"return {returns}"}


def product_rate(precision):
    """Operations a second in a large matrix product, with the kernel that training uses."""
    import torch

    from tiller.devices import choose_device
    from tiller.language.kernels.linear import product

    device = choose_device("auto")
    side = 2048 if device.type == "cpu" else 8192
    square, seconds = torch.randn(side, side, device=device).to(getattr(torch, precision)), []
    for _ in range(12):
        began = time.perf_counter()
        float(product(square, square)[0, 0])
        seconds.append(time.perf_counter() - began)
    return {"rate": 2 * side**3 / min(seconds)}


if __name__ == "__main__":
    keep_freed_memory()  # as the command line does
    w.serve(grpo, sums, episodes, to_score, sampling, supervised, kto, sac, to_target, preferences, product_rate)
