"""A pretrained sentence encoder is saved for every batch and length, and runs without its source."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest
from support import example, run_python

import agog as ag
from agog import nn

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def encoder(weights, config):
    """BERT, and then the mean over the tokens, scaled to a length of 1."""

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x, name):
        weight, bias = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        return nn.layer_norm(x, weight, bias, config["layer_norm_eps"])

    def heads(x):
        count = config["num_attention_heads"]
        return ag.swapaxes(x.reshape(*x.shape[:2], count, x.shape[2] // count), 1, 2)

    def embed(ids, types, mask):
        x = weights["embeddings.word_embeddings.weight"][ids]
        x = x + weights["embeddings.token_type_embeddings.weight"][types]
        x = norm(x + weights["embeddings.position_embeddings.weight"][: ids.shape[1]], "embeddings")
        for layer in (f"encoder.layer.{at}" for at in range(config["num_hidden_layers"])):
            q, k, v = [
                heads(linear(x, f"{layer}.attention.self.{each}")) for each in ("query", "key", "value")
            ]
            mixed = ag.swapaxes(nn.attention(q, k, v, mask[:, None, None, :] > 0), 1, 2).reshape(x.shape)
            x = norm(x + linear(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
            hidden = nn.gelu(linear(x, f"{layer}.intermediate.dense"))
            x = norm(x + linear(hidden, f"{layer}.output.dense"), f"{layer}.output")
        total = (x * mask[..., None].astype(x.dtype)).sum(1)
        return total / ag.sqrt((total * total).sum(1, keepdims=True))

    return embed


@pytest.mark.slow
def test_minilm_gives_the_embeddings_of_pytorch_in_a_process_without_its_source(tmp_path):
    if os.environ.get("AGOG_TEST_MODELS") != "1":
        pytest.skip("set AGOG_TEST_MODELS=1 to download 90 MB of weights from the Hugging Face hub")
    if not (find_spec("torch") and find_spec("transformers")):
        pytest.skip("it compares with PyTorch and transformers")
    tokenizers, hub = pytest.importorskip("tokenizers"), example("hub")
    embed = encoder(ag.load(weights := hub.model_file(MODEL, "model.safetensors")), hub.model_config(MODEL))
    ag.save_function(path := tmp_path / "f.safetensors", embed, *[ag.TensorSpec([None, None], ag.int64)] * 3)
    assert path.stat().st_size < 1.02 * weights.stat().st_size

    tokenizer = tokenizers.Tokenizer.from_file(str(hub.model_file(MODEL, "tokenizer.json")))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(512)
    sentences = [
        "A tensor.",
        "Gradients flow back through every layer of the model.",
        "Yes",
        "so long " * 300,
    ]
    batches = [
        [
            [getattr(x, key) for x in tokenizer.encode_batch(texts)]
            for key in ("ids", "type_ids", "attention_mask")
        ]
        for texts in (sentences[:3], sentences[::2], sentences[1:2], sentences[3:])
    ]
    batches += [[[[2748]], [[0]], [[1]]], [[[2748], [2053]], [[0], [1]], [[1], [1]]]]
    (tmp_path / "batches.json").write_text(json.dumps(batches))
    program = f"""
        import json, pathlib
        import agog as ag
        embed = ag.load_function({str(path)!r})
        for batch in json.loads(pathlib.Path({str(tmp_path / "batches.json")!r}).read_text()):
            print(embed(*batch).tolist())
        try:
            embed(*[ag.zeros((1, 513), ag.int64)] * 3)
        except ValueError as error:
            print(error)
    """
    with ThreadPoolExecutor() as pool:  # PyTorch takes as long to import as that takes to run.
        printed = pool.submit(run_python, program)
        import torch
        import transformers

        theirs = transformers.BertModel.from_pretrained(MODEL)
    *found, refusal = printed.result().splitlines()
    assert "ids.shape[1] from 0 to 512, types.shape[0] equal to ids.shape[0]" in refusal
    for batch, text in zip(batches, found, strict=True):
        ids, types, mask = torch.tensor(batch)
        with torch.inference_mode():
            tokens = theirs(ids, attention_mask=mask, token_type_ids=types).last_hidden_state
        expected = torch.nn.functional.normalize((tokens * mask[..., None]).sum(1))
        np.testing.assert_allclose(json.loads(text), expected.numpy(), rtol=0, atol=1e-5)
