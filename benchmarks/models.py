"""The examples' pretrained models, beside the same weights in PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np
import safetensors.torch
import torch
import transformers

import agog as ag
from benchmarks.harness import PAUSE, Goal, Statement, Workload, example
from benchmarks.torch_resnet import resnet18

GPT2, RESNET = "distilbert/distilgpt2", "timm/resnet18.a1_in1k"
PROMPT, ROOM = 128, 160  # tokens; the cache has room for 32 more

transformers.logging.disable_progress_bar()


def _gpt2(decodes: bool) -> dict[str, Statement]:
    """Both sides fill a cache, and give the logits after the last token."""
    ours, theirs = example("gpt2").GPT2(GPT2), transformers.GPT2LMHeadModel.from_pretrained(GPT2)
    tokens, cache = np.random.default_rng(0).integers(0, 50_000, PROMPT), ours.new_cache(ROOM)
    ids, start, past = torch.tensor(tokens)[None], 0, None
    if decodes:
        ours.next_logits(tokens, ag.asarray(0), cache)
        with torch.inference_mode():
            past = theirs(ids).past_key_values
        tokens, ids, start = tokens[:1], ids[:, :1], PROMPT

    @torch.inference_mode()
    def in_torch() -> torch.Tensor:
        logits = theirs(ids, past, logits_to_keep=1).logits[0, -1]
        if past is not None:
            past.crop(-1)
        return logits

    step = functools.partial(ours.next_logits, ag.asarray(tokens), ag.asarray(start), cache)
    return {
        "agog": Statement("f()", {"f": step}, pause=PAUSE),
        "PyTorch": Statement("f()", {"f": in_torch}, pause=PAUSE),
    }


def _resnet(batch: int) -> dict[str, Statement]:
    network, _ = example("resnet").pretrained(RESNET)
    stored = safetensors.torch.load_file(example("hub").model_file(RESNET, "model.safetensors"))
    weights = {name: x.clone() for name, x in stored.items()}  # as in a module
    x = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
    return {
        "agog": Statement("f(x)", {"f": ag.function(network), "x": ag.asarray(x)}, pause=PAUSE),
        "PyTorch": Statement("f(w, x)", {"f": resnet18, "w": weights, "x": torch.tensor(x)}, pause=PAUSE),
    }


def workloads() -> Iterator[Workload]:
    peer = ("PyTorch",)
    yield Workload(f"distilgpt2: one token after {PROMPT}", lambda: _gpt2(True), [Goal(peer, 1.5, None)])
    yield Workload(f"distilgpt2: a prompt of {PROMPT} tokens", lambda: _gpt2(False), [Goal(peer, 1, 1.3)])
    yield Workload("ResNet-18, one image", lambda: _resnet(1), [Goal(peer, 0.8, 1.3)])
    yield Workload("ResNet-18, eight images", lambda: _resnet(8), [Goal(peer, 1.1, 1.5)])
