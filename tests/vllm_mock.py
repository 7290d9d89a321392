"""A stand-in for a vLLM server, on loopback. It samples from the stock model, and can be told to misbehave."""

import threading
from contextlib import contextmanager

import peft
import torch
import transformers as hf
from endpoint import endpoint

ONE_AT_A_TIME = threading.Lock()
"""While transformers opens a model, it patches its own classes."""


class Engine:
    def __init__(self, name, is_stale=False, has_raw_log_probs=False, dies_after=None):
        self.name, self.is_stale, self.has_raw_log_probs = name, is_stale, has_raw_log_probs
        self.models, self.replies, self.dies_after = {None: self._open(name)}, 0, dies_after

    def _open(self, name):
        return hf.AutoModelForCausalLM.from_pretrained(name).eval()

    def __call__(self, request):
        with ONE_AT_A_TIME:
            if self.dies_after is not None and self.replies >= self.dies_after:
                return 503, {"error": {"message": "the engine is dead"}}, {"retry-after-ms": 1}
            if "prompt" in request:
                return self._complete(request)
            if "lora_path" in request:
                adapted = peft.PeftModel.from_pretrained(self._open(self.name), request["lora_path"])
                self.models[request["lora_name"]] = self.models[None] if self.is_stale else adapted
            elif "lora_name" in request:
                del self.models[request["lora_name"]]
            elif not self.is_stale:
                self.models[None] = self._open(request["kwargs"]["weights_path"])
            return 200, b"Success", {}

    @torch.no_grad()
    def _complete(self, request):
        assert (request["top_k"], request["top_p"], request["repetition_penalty"]) == (0, 1, 1)
        model, generator = self.models[request["model"]], torch.Generator().manual_seed(request["seed"])
        tokens, log_probs = [], []
        while len(tokens) < request["max_tokens"] and not set(tokens[-1:]) & set(request["stop_token_ids"]):
            logits = model(input_ids=torch.tensor([request["prompt"] + tokens])).logits[0, -1]
            tempered = (logits / request["temperature"]).log_softmax(-1)
            tokens.append(int(torch.multinomial(tempered.exp(), 1, generator=generator)))
            log_probs.append(float((logits.log_softmax(-1) if self.has_raw_log_probs else tempered)[tokens[-1]]))
        self.replies += 1
        choice = {"token_ids": tokens, "logprobs": {"token_logprobs": log_probs}, "finish_reason": "stop"}
        return 200, {"choices": [choice]}, {}


@contextmanager
def vllm(name, **faults):
    with endpoint(Engine(name, **faults)) as server:
        yield server
