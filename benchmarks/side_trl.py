"""TRL's and transformers' side of `run.py`, with dropout and gradient checkpointing off, which is fastest."""

import statistics
import time

import tasks
import torch
import trl
import workloads as w
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback


class StepTimer(TrainerCallback):
    def __init__(self):
        self.seconds = []

    def on_step_begin(self, *args, **kwargs):
        self.began = time.perf_counter()

    def on_step_end(self, *args, **kwargs):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.seconds.append(time.perf_counter() - self.began)


def shared(precision, batch, micro_batch):
    return {
        "output_dir": "out",
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": batch // micro_batch,
        "bf16": precision == "bfloat16",
        "model_init_kwargs": {"dtype": "float32"},
        "gradient_checkpointing": False,
        "use_cpu": not torch.cuda.is_available(),
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
    }


def train_grpo(model, prompts, reward, precision, batch, micro_batch, continuous, lora=False, env=None, **options):
    """Returns each step's seconds, and the log."""
    config = trl.GRPOConfig(
        **shared(precision, batch, micro_batch),
        use_transformers_continuous_batching=continuous,
        transformers_continuous_batching_config={"max_memory_percent": 0.1} if continuous else None,
        lr_scheduler_type="constant",
        disable_dropout=True,
        **options,
    )
    trainer = trl.GRPOTrainer(
        model=model,
        reward_funcs=reward,
        environment_factory=env,
        args=config,
        train_dataset=Dataset.from_list(prompts),
        peft_config=LoraConfig(r=w.LORA_RANK, target_modules="all-linear", task_type="CAUSAL_LM") if lora else None,
        callbacks=[timer := StepTimer()],
    )
    trainer.train()
    return timer.seconds, [line for line in trainer.state.log_history if "reward" in line]


def grpo(shape, steps, precision, lora=False, micro_batch=8, continuous=False):
    work, batch = w.ROLLOUTS[shape], w.PROMPTS_A_STEP * w.REPLIES_A_PROMPT
    seconds, log = train_grpo(
        *(work.located(), work.prompts(steps * w.PROMPTS_A_STEP), w.count_characters),
        *(precision, batch, micro_batch, continuous, lora),
        max_steps=steps,
        num_generations=w.REPLIES_A_PROMPT,
        max_completion_length=work.new_tokens,
        beta=w.KL_BETA,
        learning_rate=w.GRPO_RATE,
    )
    length = statistics.mean(line["completions/mean_length"] for line in log)
    return {"seconds": w.steady(seconds), "quality": f"{length:.0f} tokens a reply"}


def sums(precision, micro_batch=16, continuous=False):
    sizes = tasks.SUMS
    seconds, log = train_grpo(
        *(w.CHAT, tasks.sums(sizes["steps"] * sizes["prompts"]), tasks.right_sum),
        *(precision, sizes["prompts"] * sizes["replies"], micro_batch, continuous),
        max_steps=sizes["steps"],
        num_generations=sizes["replies"],
        max_completion_length=sizes["new_tokens"],
        temperature=tasks.TEMPERATURE,
        learning_rate=w.GRPO_RATE,
    )
    return {"seconds": sum(seconds), "quality": f"{statistics.mean(line['reward'] for line in log):.0%} right"}


def episodes(start, steps, precision, micro_batch=8, continuous=False):
    sizes = tasks.EPISODES
    seconds, log = train_grpo(
        *(start, tasks.desk_prompts(steps), None),
        *(precision, sizes["prompts"] * sizes["replies"], micro_batch, continuous),
        env=tasks.desk().Desk,
        max_steps=steps,
        num_generations=sizes["replies"],
        max_completion_length=sizes["turns"] * sizes["new_tokens"],
        max_tool_calling_iterations=sizes["turns"] - 1,
        temperature=tasks.TEMPERATURE,
        learning_rate=w.GRPO_RATE,
    )
    right, length = (statistics.mean(line[name] for line in log) for name in ("reward", "completions/mean_length"))
    return {"seconds": w.steady(seconds), "quality": f"{right:.0%} right, {length:.0f} tokens"}


def to_score(task, target, start, precision, rate, limit, micro_batch=16, continuous=False):
    """8 replies to each of 8 prompts, with the temperature and the length limit that Tiller chooses."""
    options = {"num_generations": 8, "max_completion_length": 128, "temperature": tasks.TEMPERATURE}

    def train(reward):
        work = start, tasks.prompts_of(task, 0)[0], reward, precision, 64, micro_batch, continuous
        train_grpo(*work, max_steps=1000, learning_rate=rate, **options)

    return tasks.race(task, target, limit, train)


def sampling(steps, precision):
    work, seconds, device = w.ROLLOUTS["long"], [], "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(work.model, dtype=precision).to(device)
    texts = [row["prompt"] for row in work.prompts(w.PROMPTS_A_STEP)]
    inputs = AutoTokenizer.from_pretrained(work.model)(texts, return_tensors="pt").to(device)
    options = {"do_sample": True, "top_k": 0, "top_p": 1.0, "num_return_sequences": w.REPLIES_A_PROMPT}
    for _ in range(steps):
        began = time.perf_counter()
        model.generate(**inputs, **options, max_new_tokens=work.new_tokens).cpu()
        seconds.append(time.perf_counter() - began)
    return {"seconds": w.steady(seconds)}


def supervised(method, pairs, rows, precision, micro_batch=None):
    """Small passes waste least on padding. Conversations are long, so one a pass is enough work."""
    (model, *parts), timer = w.split_pairs(pairs, rows, method), StepTimer()
    data, test = map(Dataset.from_list, parts)
    micro_batch = micro_batch or (1 if model == w.CHAT else 4)
    name = {"fit": "Reward", "dpo": "DPO", "sft": "SFT"}[method]
    config = getattr(trl, f"{name}Config")(
        **shared(precision, w.BATCH, micro_batch),
        per_device_eval_batch_size=micro_batch if len(test) % micro_batch == 0 else 1,
        num_train_epochs=1,
        learning_rate=w.RATES[method],
    )
    began = time.perf_counter()
    trainer = getattr(trl, f"{name}Trainer")(model, args=config, train_dataset=data, eval_dataset=test)
    trainer.add_callback(timer)
    trainer.train()
    if method == "sft":
        return {"seconds": sum(timer.seconds), "quality": f"loss {loss_a_token(trainer):.3f}"}
    trainer.evaluate()
    accuracy = trainer.state.log_history[-1]["eval_accuracy" if method == "fit" else "eval_rewards/accuracies"]
    whole_job = time.perf_counter() - began  # as `tiller fit` counts: loading and testing too
    return {"seconds": whole_job if method == "fit" else sum(timer.seconds), "quality": f"accuracy {accuracy:.1%}"}


def kto(labels, precision):
    """The whole batch is one pass, since TRL takes the reference point from each pass."""
    (data, test), timer = w.split_labels(labels), StepTimer()
    config = trl.KTOConfig(**shared(precision, w.BATCH, w.BATCH), num_train_epochs=1, learning_rate=w.RATES["kto"])
    trainer = trl.KTOTrainer(w.SMALL, args=config, train_dataset=Dataset.from_list(data), callbacks=[timer])
    trainer.train()
    tokenizer, before = trainer.processing_class, AutoModelForCausalLM.from_pretrained(w.SMALL).to(trainer.model.device)
    rewards = {True: [], False: []}
    for row in test:
        gain = reply_log_prob(trainer.model, tokenizer, row) - reply_log_prob(before, tokenizer, row)
        rewards[row["label"]].append(gain)
    auc = statistics.fmean(good > bad for good in rewards[True] for bad in rewards[False])
    return {"seconds": sum(timer.seconds), "quality": f"AUC {auc:.3f}"}


@torch.no_grad()
def reply_log_prob(model, tokenizer, row):
    prompt, reply = tokenizer.encode(row["prompt"]), tokenizer.encode(row["completion"] + tokenizer.eos_token)
    ids, labels = (torch.tensor([first + reply], device=model.device) for first in (prompt, [-100] * len(prompt)))
    return -len(reply) * float(model.eval()(input_ids=ids, labels=labels).loss)


@torch.no_grad()
def loss_a_token(trainer):
    """The trainer's own figure is a mean over rows, and Tiller's is over tokens."""
    total = count = 0
    for batch in trainer.get_eval_dataloader():
        tokens = int((batch["labels"][:, 1:] != -100).sum())
        total, count = total + tokens * float(trainer.model(**batch).loss), count + tokens
    return total / count


if __name__ == "__main__":
    w.serve(grpo, sums, episodes, to_score, sampling, supervised, kto)
