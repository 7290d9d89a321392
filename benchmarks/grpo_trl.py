"""TRL's side of the GRPO benchmark: python grpo_trl.py WORKLOAD STEPS PRECISION MICRO_BATCH."""

import sys
import tempfile
import time

import torch
import workloads
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer


class StepTimer(TrainerCallback):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_begin(self, *args: object, **kwargs: object) -> None:
        self.began = time.perf_counter()

    def on_step_end(self, *args: object, **kwargs: object) -> None:
        self.seconds.append(time.perf_counter() - self.began)


def main(name: str, steps: int, precision: str, micro_batch: int) -> None:
    workload, timer = workloads.WORKLOADS[name], StepTimer()
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            max_steps=steps,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=workloads.PROMPTS_A_STEP * workloads.REPLIES_A_PROMPT // micro_batch,
            num_generations=workloads.REPLIES_A_PROMPT,
            max_completion_length=workload.new_tokens,
            beta=workloads.KL_BETA,
            learning_rate=workloads.LEARNING_RATE,
            bf16=precision == "bfloat16",
            model_init_kwargs={"dtype": "float32"},
            gradient_checkpointing=False,
            disable_dropout=True,
            use_cpu=not torch.cuda.is_available(),
            logging_steps=1,
            save_strategy="no",
            report_to="none",
        )
        trainer = GRPOTrainer(
            model=workload.model,
            reward_funcs=workloads.count_vowels,
            args=config,
            train_dataset=Dataset.from_list(workload.prompts(steps * workloads.PROMPTS_A_STEP)),
            callbacks=[timer],
        )
        trainer.train()
    lengths = [line["completions/mean_length"] for line in trainer.state.log_history if "reward" in line]
    workloads.print_measurement(timer.seconds, lengths)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
