"""Continue a text with a pretrained GPT-2."""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence

from hub import model_config, model_file
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import agog as ag

# For each layer the keys and the values, of the shape (heads, positions, features).
Cache = list[tuple[ag.Variable, ag.Variable]]

ROOM = 256  # A cache has a multiple of this many positions, since each size of a Variable takes a trace.
PIECE = 128  # A longer prompt goes in pieces, since attention holds a score for each pair of tokens.

# A configuration may leave out what it shares with the smallest GPT-2.
DEFAULTS = {
    "n_embd": 768,
    "n_head": 12,
    "n_layer": 12,
    "n_positions": 1024,
    "vocab_size": 50257,
    "layer_norm_epsilon": 1e-5,
    "eos_token_id": 50256,
}

# The settings that would make it another model.
EXPECTED = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


def weight_shapes(config: dict) -> dict[str, tuple[int, ...]]:
    width = config["n_embd"]
    inner = config.get("n_inner") or 4 * width
    block = {
        "ln_1": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "ln_2": (width,),
        "mlp.c_fc": (width, inner),
        "mlp.c_proj": (inner, width),
    }
    layers = {f"h.{n}.{name}": shape for n in range(config["n_layer"]) for name, shape in block.items()}
    shapes = {"wte.weight": (config["vocab_size"], width), "wpe.weight": (config["n_positions"], width)}
    for name, shape in (*layers.items(), ("ln_f", (width,))):
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return shapes


class GPT2:
    """The weights stay in the file that is mapped, and are run-time inputs of the staged methods."""

    def __init__(self, model: str = "distilbert/distilgpt2", device: str = "cpu") -> None:
        self.config = DEFAULTS | model_config(model)
        for name, value in EXPECTED.items():
            if self.config.get(name, value) != value:
                raise ValueError(f"{model} has {name} = {self.config[name]!r}, but GPT-2 has {value!r}")
        path = model_file(model, "model.safetensors")
        stored = {name.removeprefix("transformer."): x for name, x in ag.load(path, mmap=True).items()}
        if f"h.{self.config['n_layer']}.ln_1.weight" in stored:
            raise ValueError(f"{path} has more than the {self.config['n_layer']} layers of its configuration")
        self.weights = {}
        for name, shape in weight_shapes(self.config).items():
            if name not in stored or stored[name].shape != shape:
                raise ValueError(f"{path} has no {name} of the shape {shape}")
            self.weights[name] = stored[name].to_device(device)
        self.device = device

    def new_cache(self, positions: int) -> Cache:
        heads = self.config["n_head"]
        shape = heads, positions, self.config["n_embd"] // heads
        with ag.device(self.device):
            return [
                (ag.Variable(ag.zeros(shape)), ag.Variable(ag.zeros(shape)))
                for _ in range(self.config["n_layer"])
            ]

    def linear(self, x: ag.Tensor, name: str) -> ag.Tensor:
        weight = self.weights[f"{name}.weight"]
        return x.astype(weight.dtype) @ weight + self.weights[f"{name}.bias"].astype(x.dtype)

    def norm(self, x: ag.Tensor, name: str) -> ag.Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return ag.nn.layer_norm(x, weight, bias, self.config["layer_norm_epsilon"])

    def states(self, tokens: ag.Tensor, start: ag.Tensor, cache: Cache) -> ag.Tensor:
        """The last layer's state for each token, the first of which is at the position `start`."""
        count, heads = tokens.shape[0], self.config["n_head"]
        x = self.weights["wte.weight"][tokens].astype(ag.float32)
        x += ag.dynamic_slice(self.weights["wpe.weight"], start, count)
        visible = ag.arange(cache[0][0].shape[1]) <= start + ag.arange(count)[:, None]
        for layer, (keys, values) in enumerate(cache):
            packed = self.linear(self.norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn")
            q, k, v = ag.moveaxis(packed.reshape((count, 3, heads, -1)), 0, 2)
            keys.assign(ag.dynamic_update_slice(keys, k, start, axis=1))
            values.assign(ag.dynamic_update_slice(values, v, start, axis=1))
            attended = ag.moveaxis(ag.nn.attention(q, keys, values, visible), 0, 1).reshape((count, -1))
            x += self.linear(attended, f"h.{layer}.attn.c_proj")
            inner = self.linear(self.norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
            x += self.linear(ag.nn.gelu(inner, approximate=True), f"h.{layer}.mlp.c_proj")
        return self.norm(x, "ln_f")

    def scores(self, states: ag.Tensor) -> ag.Tensor:
        words = self.weights["wte.weight"]
        return (states.astype(words.dtype) @ words.T).astype(ag.float32)

    @ag.function
    def logits(self, tokens: ag.Tensor, start: ag.Tensor, cache: Cache) -> ag.Tensor:
        """After each of the tokens, the scores of the next."""
        return self.scores(self.states(tokens, start, cache))

    @ag.function
    def next_logits(self, tokens: ag.Tensor, start: ag.Tensor, cache: Cache) -> ag.Tensor:
        """Those after the last alone. The position is a tensor, so one trace serves every new token."""
        return self.scores(self.states(tokens, start, cache)[-1])

    def generate(
        self, prompt: Sequence[int], count: int, temperature: float = 0, top: int = 50
    ) -> Iterator[int]:
        """`count` more tokens. Each is the likeliest, or with a temperature is drawn from the `top` ones."""
        if not len(prompt):
            raise ValueError("the prompt needs at least one token")
        if len(prompt) + count > (limit := self.config["n_positions"]):
            raise ValueError(f"{len(prompt)} tokens and {count} more exceed the model's {limit} positions")
        room = min(limit, -(-(len(prompt) + count) // ROOM) * ROOM)
        cache, tokens, start = self.new_cache(room), ag.asarray(prompt), 0
        for _ in range(count):
            for first in range(0, len(tokens), PIECE):
                piece = tokens[first : first + PIECE] if len(tokens) > PIECE else tokens
                logits = self.next_logits(piece, ag.asarray(start), cache)
                start += len(piece)
            if temperature:
                best, choices = ag.top_k(logits, min(top, logits.size))
                tokens = choices[ag.random.categorical(best / temperature)].reshape((1,))
            else:
                tokens = ag.argmax(logits).reshape((1,))
            yield int(tokens.item())


def read_tokenizer(model: str) -> Tokenizer:
    path = model_file(model, "tokenizer.json")
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises no narrower kind.
        raise ValueError(f"{path} is no tokenizer: {error}") from None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=32, help="the most to add")
    parser.add_argument("--temperature", type=float, default=0, help="0 always takes the likeliest token")
    parser.add_argument("--top", type=int, default=50, help="how many tokens a draw chooses from")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if options.tokens < 0 or not options.temperature >= 0 or options.top < 1:
        parser.error("--tokens and --temperature start at 0, and --top at 1")
    ag.random.seed(options.seed)
    times = []
    try:
        model = GPT2(options.model, options.device)
        tokenizer = read_tokenizer(options.model)
        end, stream = model.config["eos_token_id"], DecodeStream(skip_special_tokens=True)
        # A command line need not be valid UTF-8.
        text = options.prompt.encode(errors="surrogateescape").decode(errors="replace")
        prompt = tokenizer.encode(text).ids or [end]
        for token in model.generate(prompt, options.tokens, options.temperature, options.top):
            if token == end:
                break
            times.append(time.perf_counter())
            # A character may take several tokens, and comes with the last of them.
            print(text + (stream.step(tokenizer, token) or ""), end="", flush=True)
            text = ""
    except (OSError, ValueError, ag.errors.DeviceError) as error:
        sys.exit(f"error: {error}")
    print(text)
    if len(times) > 2:  # The first two tokens include tracing.
        print(f"{(len(times) - 2) / (times[-1] - times[1]):.0f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
