"""The examples that run other people's weights give other people's answers."""

import functools
import importlib
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, counting, example, run_python

import agog as ag

GPT2, RESNET = "distilbert/distilgpt2", "timm/resnet18.a1_in1k"
PROMPT = "Tensors with gradients, caf\u00e9s and \U0001f600 are"

pytest.importorskip("tokenizers", reason='the examples need the extra "examples"')
pytest.importorskip("PIL", reason='the examples need the extra "examples"')
gpt2, resnet = example("gpt2"), example("resnet")


@functools.cache
def downloaded(model, name="model.safetensors"):
    if os.environ.get("AGOG_TEST_MODELS") != "1":
        pytest.skip("set AGOG_TEST_MODELS=1 to download 400 MB of weights from the Hugging Face hub")
    return example("hub").model_file(model, name)


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=300, env=os.environ | {"PYTHONUTF8": "1"}
    )


@pytest.mark.slow
def test_distilgpt2_has_the_logits_and_the_greedy_text_of_transformers():
    downloaded(GPT2)
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    tokenizer, theirs = (
        gpt2.Tokenizer.from_file(str(downloaded(GPT2, "tokenizer.json"))),
        transformers.GPT2LMHeadModel.from_pretrained(GPT2),
    )
    prompt, ours = tokenizer.encode(PROMPT).ids, gpt2.GPT2(GPT2)
    with torch.inference_mode():
        ids = theirs.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=32)
        expected = theirs(ids).logits[0].numpy()
    assert ids.shape[1] == len(prompt) + 32
    assert prompt + list(ours.generate(prompt, 32)) == ids[0].tolist()
    logits = ours.logits(ids[0].numpy(), ag.asarray(0), ours.new_cache(ids.shape[1]))
    np.testing.assert_allclose(logits.numpy(), expected, rtol=0, atol=1e-3)
    assert run_example("gpt2.py", PROMPT).stdout == tokenizer.decode(ids[0].tolist()) + "\n"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_distilgpt2_holds_its_weights_once():
    folder = downloaded(GPT2, "config.json").parent
    downloaded(GPT2)
    grown, weights = run_python(f"""
        import re, sys
        sys.path.insert(0, {str(ROOT / "examples")!r})
        import gpt2
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
        start, model = peak(), gpt2.GPT2({str(folder)!r})
        list(model.generate(list(range(992)), 32))
        print(peak() - start, sum(4 * x.size for x in model.weights.values()))
    """).split()
    assert 0.9 < int(grown) / int(weights) < 1.5


@pytest.fixture
def tiny(tmp_path):
    """A folder with a GPT-2 of random weights."""
    config = {"n_embd": 32, "n_head": 2, "n_layer": 2, "n_positions": 300, "vocab_size": 50}
    (tmp_path / "config.json").write_text(json.dumps(config | {"layer_norm_epsilon": 1e-5}))
    rng, shapes = np.random.default_rng(0), gpt2.weight_shapes(config)
    ag.save(
        tmp_path / "model.safetensors", {x: rng.standard_normal(shapes[x], np.float32) / 3 for x in shapes}
    )
    return str(tmp_path)


def test_a_token_updates_the_cache_in_place_and_compiles_nothing(tiny):
    model = gpt2.GPT2(tiny)
    traces = model.next_logits.trace_count
    tokens = model.generate([1, 2, 3], 290)
    text = [1, 2, 3, next(tokens), next(tokens)]
    with counting() as change:
        text += tokens
    assert change["kernels_compiled"] == change["disk_cache_hits"] == 0
    assert model.next_logits.trace_count == traces + 2
    assert change["allocated_bytes"] / 288 < 293 * 32 * 4  # the keys of one layer
    at_once = model.logits.trace(ag.asarray(text), ag.asarray(0), cache := model.new_cache(293))
    assert ag.argmax(at_once(ag.asarray(text), ag.asarray(0), cache), 1).tolist()[2:-1] == text[3:]
    assert "ag.literal" not in at_once.ir() and len(at_once.graph.inputs) >= len(model.weights)


def test_a_long_prompt_in_pieces_gives_the_same_tokens(tiny):
    model, prompt = gpt2.GPT2(tiny), np.random.default_rng(0).integers(50, size=2 * gpt2.PIECE + 1).tolist()
    text = prompt + list(model.generate(prompt, 8))
    logits = model.logits(ag.asarray(text), ag.asarray(0), model.new_cache(len(text)))
    assert ag.argmax(logits, 1).tolist()[-9:-1] == text[-8:]


def test_prompts_of_200_lengths_take_three_traces(tiny):
    model = gpt2.GPT2(tiny)
    traces = model.next_logits.trace_count
    texts = [list(model.generate([n % 50 for n in range(length)], 2)) for length in range(1, 201)]
    assert model.next_logits.trace_count <= traces + 3
    assert texts[76] == list(gpt2.GPT2(tiny).generate([n % 50 for n in range(77)], 2))


def test_gpt2_samples_by_the_seed(tiny):
    model, texts = gpt2.GPT2(tiny), []
    for seed in 0, 0, 1:
        ag.random.seed(seed)
        texts.append(list(model.generate([1], 20, temperature=2.0)))
    assert texts[0] == texts[1] != texts[2]


def test_gpt2_names_what_is_wrong(tiny):
    with pytest.raises(ValueError, match="exceed the model's 300 positions"):
        next(gpt2.GPT2(tiny).generate([1, 2], 299))
    assert (
        run_example("gpt2.py", "--model", tiny).stderr == f"error: the folder {tiny} has no tokenizer.json\n"
    )
    weights = ag.load(path := f"{tiny}/model.safetensors")
    ag.save(path, weights | {"ln_f.bias": weights["ln_f.bias"][1:]})
    with pytest.raises(ValueError, match=r"no ln_f.bias of the shape \(32,\)"):
        gpt2.GPT2(tiny)


def test_gpt2_names_a_damaged_file_and_layers_that_it_would_skip(tiny, tmp_path):
    config = json.loads((path := tmp_path / "config.json").read_text())
    for text, message in [
        ("{", "config.json is no JSON object"),
        ("{}", r"no wte.weight of the shape \(50257, 768\)"),
        (json.dumps(config | {"n_layer": 1}), "more than the 1 layers"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            gpt2.GPT2(tiny)
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(ValueError, match=r"tokenizer\.json is no tokenizer"):
        gpt2.read_tokenizer(tiny)


def test_resnet_sees_an_image_of_16_bits_as_one_of_8(tmp_path):
    how = {"input_size": [3, 4, 4], "crop_pct": 1, "interpolation": "bicubic", "mean": [0.0], "std": [1.0]}
    greys, seen = np.arange(64, dtype=np.uint8).reshape(8, 8) * 4, []
    for pixels in greys, greys.astype(np.uint16) * 257:
        resnet.Image.fromarray(pixels).save(path := tmp_path / "grey.png")
        seen.append(resnet.prepared(path, how).tolist())
    assert seen[0] == seen[1]


@pytest.mark.slow
def test_resnet18_has_the_logits_of_pytorch_and_knows_a_daisy():
    path, torch = downloaded(RESNET), pytest.importorskip("torch")
    theirs = importlib.import_module("benchmarks.torch_resnet").resnet18
    weights = importlib.import_module("safetensors.torch").load_file(path)
    flower = pytest.importorskip("sklearn.datasets").load_sample_images().filenames[1]
    network, config = resnet.pretrained(RESNET)
    photo = resnet.prepared(flower, config["pretrained_cfg"])
    for images in photo, ag.random.normal((3, 3, 97, 130), key=ag.random.key(0)):
        expected = theirs(weights, torch.tensor(images.numpy())).numpy()
        for call in network, ag.function(network):
            np.testing.assert_allclose(call(images).numpy(), expected, rtol=0, atol=1e-3)
    assert "daisy" in run_example("resnet.py", flower).stdout
    assert "cannot identify image file" in run_example("resnet.py", __file__).stderr
