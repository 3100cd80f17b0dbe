"""What to write in agog in place of other libraries' names.

In each table, a key is one or more names, and a value is agog's code for them, or sentences if it starts with
a capital. A name that agog has in another of its modules needs no row.
"""

from __future__ import annotations

import functools
import importlib

_MODULES = "agog", "agog.nn", "agog.linalg", "agog.fft", "agog.random", "agog.optim", "agog.special"

_TAKE_GRADIENT = (
    "Gradients are returned: use ag.grad(f)(x), or tape.gradient(loss, parameters) after computing the loss "
    "under `with ag.GradientTape() as tape`"
)
_NO_GRAD = "Only a tape or ag.grad records, so leave it out. There, ag.stop_gradient(x) cuts a gradient"
_WATCH = "Use ag.grad(f)(x), tape.watch(x) or an ag.Variable. To freeze a Variable, set v.trainable = False"
_NO_ZERO_GRAD = "Gradients do not add up, so leave it out, and pass them to optimizer.step(gradients)"
_IN_PLACE = (
    "Only an ag.Variable changes in place, by assign, assign_add and assign_sub. Otherwise use the result"
)
_PLAIN_LIST = "Keep layers in a plain list or dict, as an attribute of an ag.nn.Module"
_KEEP_STATE = "Set an attribute: self.name = ag.Variable(x), with trainable=False for a buffer"

# Names that `agog` and its modules lack.
NAMES = {
    "cat": "ag.concat(tensors, axis)",
    "tensor as_tensor constant convert_to_tensor from_numpy": "ag.asarray(x)",
    "Array": "ag.Tensor",
    "jit compile": "ag.function(f)",
    "make_jaxpr": "ag.function(f).trace(x).ir()",
    "Parameter": "ag.Variable(x)",
    "autograd backward gradients": _TAKE_GRADIENT,
    "no_grad inference_mode enable_grad set_grad_enabled": _NO_GRAD,
    "detach": "ag.stop_gradient(x)",
    "custom_vjp custom_jvp": "ag.custom_gradient(f)",
    "remat recompute_grad": "ag.checkpoint(f)",
    "vectorized_map map_fn": "ag.vmap(f)",
    "lax": "ag.cond, ag.switch, ag.fori_loop, ag.scan, ag.while_loop or ag.stop_gradient",
    "numpy math": "Its functions are in agog itself, as in ag.exp(x)",
    "tree_util nest": "ag.tree",
    "tree_map": "ag.tree.map(f, tree)",
    "keras layers": "ag.nn",
    "optimizers": "ag.optim",
    "device_put": "x.to_device(device)",
    "device_get": "x.numpy()",
    "cuda": 'ag.devices(), and x.to_device("cuda")',
    "cast": "x.astype(dtype)",
    "dtype": "ag.DType",
    "float": "ag.float32",
    "half": "ag.float16",
    "int": "ag.int32",
    "long": "ag.int64",
    "range": "ag.arange(start, stop, step)",
    "fill": "ag.full(shape, value)",
    "clone": "ag.asarray(x, copy=True)",
    "numel": "x.size",
    "is_tensor": "isinstance(x, ag.Tensor)",
    "permute": "ag.permute_dims(x, axes)",
    "movedim": "ag.moveaxis(x, source, destination)",
    "flatten": "x.flatten()",
    "unsqueeze": "ag.expand_dims(x, axis)",
    "unbind": "ag.unstack(x, axis)",
    "chunk": "ag.split(x, count, axis)",
    "repeat_interleave": "ag.repeat(x, repeats, axis)",
    "gather": "ag.take_along_axis(x, i, axis) for PyTorch's, and ag.take(x, i, axis) for TensorFlow's",
    "index_select": "ag.take(x, indices, axis)",
    "index_add scatter_add tensor_scatter_nd_add": "x.at[i].add(v)",
    "scatter tensor_scatter_nd_update": "x.at[i].set(v)",
    "masked_fill": "ag.where(mask, value, x)",
    "topk": "ag.top_k(x, k, axis)",
    "clamp clip_by_value": "ag.clip(x, min, max)",
    "mm bmm mv": "x @ y",
    "mul": "x * y",
    "div": "x / y",
    "sub": "x - y",
    "neg": "-x",
    "eq": "x == y",
    **{f"reduce_{x}": f"ag.{x}(x, axis)" for x in ("sum", "mean", "max", "min", "prod", "all", "any", "std")},
    "randn standard_normal": "ag.random.normal(shape)",
    "rand": "ag.random.uniform(shape)",
    "randn_like": "ag.random.normal(x.shape)",
    "rand_like": "ag.random.uniform(x.shape)",
    "integers": "ag.random.randint(low, high, shape)",
    "randperm": "ag.random.permutation(n)",
    "shuffle": "x[ag.random.permutation(len(x))]",
    "multinomial": "ag.random.categorical(logits) or ag.random.choice(n, shape, p=p)",
    "manual_seed set_seed": "ag.random.seed(n)",
    "PRNGKey default_rng Generator RandomState": "ag.random.key(n), and pass it as key=",
    # Layers and losses
    "functional": "Its functions are in ag.nn itself, as in ag.nn.relu(x)",
    "ModuleList ModuleDict ParameterList ParameterDict": _PLAIN_LIST,
    "Model Layer": "ag.nn.Module",
    "Dense": "ag.nn.Linear(in_features, out_features)",
    "Conv2D": "ag.nn.Conv2d",
    "BatchNormalization": "ag.nn.BatchNorm",
    "LayerNormalization": "ag.nn.LayerNorm",
    "MultiheadAttention": "ag.nn.MultiHeadAttention",
    "Softplus": "Use the function ag.nn.softplus, which ag.nn.Sequential takes as a layer",
    "max_pool": "ag.nn.max_pool2d(x, kernel_size)",
    "avg_pool": "ag.nn.avg_pool2d(x, kernel_size)",
    "swish": "ag.nn.silu(x)",
    "linear": "x @ weight.T + bias",
    "embedding": "weight[indices]",
    "scaled_dot_product_attention dot_product_attention": "ag.nn.attention(q, k, v, mask, causal)",
    "CrossEntropyLoss": "ag.nn.cross_entropy(logits, target)",
    "sparse_softmax_cross_entropy_with_logits": "ag.nn.sparse_softmax_cross_entropy(logits, labels)",
    "softmax_cross_entropy_with_logits": "ag.nn.softmax_cross_entropy(logits, labels)",
    "BCEWithLogitsLoss": "ag.nn.binary_cross_entropy_with_logits(logits, target)",
    "mse_loss MSELoss": "ag.mean((x - y) ** 2)",
    "init": "Assign to the weight, as in layer.weight.assign(ag.random.normal(shape))",
    "clip_grad_norm_": "gradients, norm = ag.optim.clip_by_global_norm(gradients, max_norm)",
    "lr_scheduler schedules": "Set optimizer.lr before each step",
    "sgd": "ag.optim.SGD",
    "adam": "ag.optim.Adam",
    "adamw": "ag.optim.AdamW",
    # Linear algebra and transforms
    "inverse": "ag.linalg.inv(x)",
    "logdet": "ag.linalg.slogdet(x)",
    "triangular_solve": "ag.linalg.solve_triangular(a, b, upper=upper)",
}

# An attribute with no row here has the advice for the function of its name.
ATTRIBUTES = {
    "tensor": {
        "backward grad": _TAKE_GRADIENT,
        "requires_grad requires_grad_": _WATCH,
        "data": "ag.stop_gradient(x) to read it, and v.assign(value) to write a Variable",
        "read_value": "v.value(), on an ag.Variable",
        "assign assign_add assign_sub": _IN_PLACE,
        "add_ clamp_ copy_ div_ fill fill_ masked_fill_ mul_ sub_ zero_": _IN_PLACE,
        "to": "x.astype(dtype) or x.to_device(device)",
        "cpu": 'x.to_device("cpu")',
        "cuda": 'x.to_device("cuda")',
        "is_cuda": "x.device",
        "block_until_ready": "ag.async_wait(), which only async mode needs",
        "contiguous": "Every op takes any layout, so leave it out",
        "type": "x.dtype or x.astype(dtype)",
        "type_as": "x.astype(y.dtype)",
        "bool": "x.astype(ag.bool)",
        "half": "x.astype(ag.float16)",
        "float": "x.astype(ag.float32)",
        "double": "x.astype(ag.float64)",
        "int": "x.astype(ag.int32)",
        "long": "x.astype(ag.int64)",
        "dim": "x.ndim",
        "get_shape": "x.shape",
        "tobytes": "x.numpy().tobytes()",
        "flat": "x.reshape(-1)",
        "t": "x.T",
        "view": "x.reshape(shape)",
        "view_as": "x.reshape(y.shape)",
        "expand": "ag.broadcast_to(x, shape)",
        "expand_as": "ag.broadcast_to(x, y.shape)",
        "sort": "ag.sort(x, axis), which returns the sorted tensor",
        "split": "ag.split(x, count, axis), which takes the number of parts and not their size",
        "new_zeros": "ag.zeros(shape, x.dtype, device=x.device)",
        "new_ones": "ag.ones(shape, x.dtype, device=x.device)",
    },
    "module": {
        "zero_grad": _NO_ZERO_GRAD,
        "requires_grad_": "Set p.trainable for each p in model.parameters()",
        "register_buffer register_parameter": _KEEP_STATE,
        "add_module": "Set an attribute: self.name = layer",
        "apply": "Loop over model.modules(), or call model(x) to run it",
        "register_forward_hook": "Wrap the module's forward, or use ag.add_op_callback(fn)",
        "trainable_variables trainable_weights": "model.parameters()",
        "cpu": 'model.to("cpu")',
        "cuda": 'model.to("cuda")',
        "bfloat16": "model.to(ag.bfloat16)",
        "half": "model.to(ag.float16)",
        "float": "model.to(ag.float32)",
        "double": "model.to(ag.float64)",
    },
    "optimizer": {
        "zero_grad": _NO_ZERO_GRAD,
        "apply_gradients minimize": "optimizer.step(tape.gradient(loss, parameters))",
    },
}

# A row for `function.keyword` comes before one for the keyword alone.
KEYWORDS = {
    "dim dims axes": "axis=",
    "permute_dims.dims permute_dims.perm permute_dims.axis tensordot.dims": "axes=",
    "fftn.dim ifftn.dim rfftn.dim irfftn.dim fftshift.dim ifftshift.dim": "axes=",
    "keepdim keep_dims": "keepdims=",
    "inplace": "Tensors are values, so use the result",
    "where": "ag.where(condition, x, y)",
    "initial": "Combine it with the result",
    "order": "The order is always C's, so transpose first",
    "requires_grad": _WATCH,
    "name": "with ag.name_scope(name)",
    "unbiased": "ddof=",
    "a_min": "min=",
    "a_max": "max=",
    "size newshape": "Pass the shape by position, as a tuple",
    "input tensor tensors a": "Pass it by position",
    "sort.kind argsort.kind": "Every sort is stable, so leave it out",
    "tril.diagonal triu.diagonal": "k=",
    "linspace.steps": "num=",
    "arange.end": "stop=",
    "roll.shifts": "shift=",
    "tile.reps tile.dims tile.multiples": "Pass the repetitions by position",
    "pad.value": "constant_values=",
    "norm.p vector_norm.p matrix_norm.p": "ord=",
    "svd.compute_uv": "ag.linalg.svdvals(x)",
    "one_hot.depth": "num_classes=",
    "attention.is_causal": "causal=",
    "attention.attn_mask": "mask=",
    "strides": "stride=",
    "vmap.in_dims": "in_axes=",
    "vmap.out_dims": "out_axes=",
    "params": "parameters=",
    "learning_rate": "lr=",
    "beta_1 beta_2 b1 b2": "betas=",
    "epsilon": "eps=",
}


def _find(table: dict[str, str], name: str) -> str | None:
    found = next((advice for names, advice in table.items() if name in names.split()), None)
    return found if found is None or found[0].isupper() else f"Use {found}"


def _elsewhere(name: str) -> str | None:
    """The public name in any of agog's modules that ends in this one."""
    homes = (x for x in _MODULES if name in importlib.import_module(x).__all__)
    return next((f"ag{home.removeprefix('agog')}.{name}" for home in homes), None)


@functools.lru_cache(256)
def for_name(name: str) -> str | None:
    """The advice for a name that a module lacks."""
    return _find(NAMES, name) or ((found := _elsewhere(name)) and f"Use {found}")


@functools.cache
def for_attribute(kind: str, name: str) -> str:
    """The advice for one of `hooks.MISSING`."""
    return (
        _find(ATTRIBUTES[kind], name) or _find(NAMES, name) or f"Use the function {_elsewhere(name)}(x, ...)"
    )


def for_keyword(function: str, keyword: str) -> str | None:
    return _find(KEYWORDS, f"{function}.{keyword}") or _find(KEYWORDS, keyword)
