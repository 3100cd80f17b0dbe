"""The private names that the pickles of agog 0.1.0 hold. They are stored data, and never follow a move."""

# For each private module of that release: the public modules that have its names, and those names.
RELEASED_NAMES = {
    "agog.frontend.callbacks": {"agog": "add_op_callback clear_op_callbacks op_callback remove_op_callback"},
    "agog.frontend.control.flow": {"agog": "checkpoint cond scan while_loop"},
    "agog.frontend.control.mapping": {"agog": "vmap"},
    "agog.frontend.extension": {"agog.extend": "Match constant_value made_by primitive rewrite"},
    "agog.frontend.gradients.custom": {"agog": "custom_gradient"},
    "agog.frontend.gradients.forward": {"agog": "jvp"},
    "agog.frontend.gradients.tape": {"agog": "GradientTape"},
    "agog.frontend.gradients.transforms": {"agog": "grad hessian jacobian value_and_grad vjp"},
    "agog.frontend.host": {"agog.debug": "callback print"},
    "agog.frontend.models.files": {"agog": "load save"},
    "agog.frontend.models.layers": {"agog.nn": "BatchNorm Conv2d Dropout Embedding LayerNorm Linear"},
    "agog.frontend.models.module": {"agog.nn": "Module Sequential"},
    "agog.frontend.models.multi_head": {"agog.nn": "MultiHeadAttention"},
    "agog.frontend.models.optimizers": {"agog.optim": "Optimizer"},
    "agog.frontend.models.state": {"agog.nn": "Mismatches"},
    "agog.frontend.namespace": {"agog.types": "Info", "agog": "__array_namespace_info__"},
    "agog.frontend.numerics": {"agog.debug": "check_numerics"},
    "agog.frontend.ops.attention": {"agog.nn": "attention"},
    "agog.frontend.ops.closeness": {"agog": "allclose isclose"},
    "agog.frontend.ops.complexes": {"agog": "angle conj imag real"},
    "agog.frontend.ops.contractions": {"agog": "einsum tensordot"},
    "agog.frontend.ops.convolution": {"agog.nn": "avg_pool2d conv2d max_pool2d"},
    "agog.frontend.ops.creation": {
        "agog": (
            "arange asarray empty empty_like eye from_dlpack full full_like linspace ones ones_like "
            "tril triu zeros zeros_like"
        )
    },
    "agog.frontend.ops.cumulative": {"agog": "cumprod cumsum cumulative_prod cumulative_sum diff"},
    "agog.frontend.ops.distributed": {
        "agog.distributed": "all_gather all_reduce barrier broadcast init rank size"
    },
    "agog.frontend.ops.dtypes": {
        "agog.types": "FloatInfo IntegerInfo",
        "agog": "can_cast finfo iinfo isdtype result_type",
    },
    "agog.frontend.ops.elementwise": {
        "agog": (
            "abs add astype bitwise_and bitwise_invert bitwise_left_shift bitwise_or "
            "bitwise_right_shift bitwise_xor ceil clip copysign divide equal floor floor_divide "
            "greater greater_equal identity isfinite isinf isnan less less_equal logical_and "
            "logical_not logical_or logical_xor maximum minimum multiply negative not_equal positive "
            "pow reciprocal remainder round rsqrt sign signbit sqrt square stop_gradient subtract "
            "trunc where"
        )
    },
    "agog.frontend.ops.factorisations": {
        "agog.linalg": (
            "EigResult LstsqResult QRResult SVDResult SlogdetResult det eig eigh eigvals eigvalsh "
            "lstsq matrix_rank pinv qr slogdet svd svdvals"
        )
    },
    "agog.frontend.ops.fourier": {
        "agog.fft": (
            "fft fftfreq fftn fftshift hfft ifft ifftn ifftshift ihfft irfft irfftn rfft rfftfreq rfftn"
        )
    },
    "agog.frontend.ops.functions": {
        "agog": (
            "acos acosh asin asinh atan atan2 atanh cos cosh digamma erf exp expm1 hypot lgamma log "
            "log10 log1p log2 logaddexp nextafter sin sinh tan tanh"
        )
    },
    "agog.frontend.ops.indexing": {"agog.types": "At", "agog": "take take_along_axis"},
    "agog.frontend.ops.joining": {"agog": "concat roll split stack"},
    "agog.frontend.ops.linalg": {
        "agog.linalg": "cholesky cross diagonal inv matrix_power outer solve solve_triangular trace"
    },
    "agog.frontend.ops.manipulation": {
        "agog": (
            "broadcast_arrays broadcast_shapes broadcast_to expand_dims flip matrix_transpose "
            "meshgrid moveaxis permute_dims reshape squeeze tile unstack"
        )
    },
    "agog.frontend.ops.masks": {"agog": "nonzero"},
    "agog.frontend.ops.nn": {
        "agog.nn": (
            "batch_norm gelu layer_norm log_softmax one_hot relu sigmoid silu softmax "
            "softmax_cross_entropy softplus sparse_softmax_cross_entropy"
        )
    },
    "agog.frontend.ops.norms": {"agog.linalg": "matrix_norm norm vector_norm"},
    "agog.frontend.ops.products": {"agog": "matmul vecdot"},
    "agog.frontend.ops.random": {
        "agog.random": (
            "bernoulli categorical get_state key normal permutation randint seed set_state split uniform"
        ),
        "agog.nn": "dropout",
    },
    "agog.frontend.ops.reductions": {
        "agog": "all any argmax argmin count_nonzero logsumexp max mean min prod std sum var"
    },
    "agog.frontend.ops.repeating": {"agog": "pad repeat"},
    "agog.frontend.ops.sets": {
        "agog.types": "UniqueAll UniqueCounts UniqueInverse",
        "agog": "isin unique_all unique_counts unique_inverse unique_values",
    },
    "agog.frontend.ops.sorting": {"agog.types": "TopK", "agog": "argsort searchsorted sort top_k"},
    "agog.frontend.ops.windows": {"agog": "dynamic_slice dynamic_update_slice"},
    "agog.frontend.scopes": {"agog": "device device_policy init_scope name_scope run_functions_eagerly"},
    "agog.frontend.settings": {"agog": "configure release_memory", "agog.debug": "stats"},
    "agog.frontend.staging.from_ir": {"agog": "from_ir"},
    "agog.frontend.staging.function": {"agog": "function"},
    "agog.frontend.staging.methods": {"agog.types": "BoundFunction"},
    "agog.frontend.staging.signature": {"agog": "TensorSpec"},
    "agog.frontend.tensor": {"agog.types": "Array"},
    "agog.frontend.tracing": {"agog": "executing_eagerly"},
    "agog.frontend.tree": {"agog.tree": "leaves map register"},
    "agog.frontend.variable": {"agog": "Variable"},
    "agog.ir.dtypes": {"agog": "DType", "agog.types": "named"},
    "agog.ir.graph": {"agog.ir": "Graph Operation Value"},
    "agog.ir.types": {"agog.ir": "TensorType"},
    "agog.ir.verifier": {"agog.ir": "verify"},
    "agog.runtime.cancellation": {"agog": "CancellationManager"},
    "agog.runtime.devices": {"agog": "devices", "agog.types": "find_device"},
    "agog.runtime.execution": {"agog": "async_clear_error async_scope async_wait executor_scope"},
    "agog.runtime.executor": {"agog": "Executor"},
    "agog.runtime.profiles": {
        "agog.types": "Event Profile ProfiledGraph _Run",
        "agog": "disable_run_metadata enable_run_metadata export_run_metadata profile",
    },
}

# The rules that are named in a pickled op's record. They open as None, since the record is found by its name.
RELEASED_RULES = {
    "agog.ir.kernel": "_generic_type _insert_type _product_type _scatter_type",
    "agog.ir.ops.control": "_call_type _cond_type _scan_type _while_type",
    "agog.ir.ops.elementwise": "_check_index _check_index_type _threefry _threefry_type",
    "agog.ir.ops.indexing": (
        "_batched_scatter _batched_update _scatter _scatter_derivative _scatter_type _update_slice "
        "_update_slice_derivative _update_slice_type"
    ),
    "agog.ir.ops.sources": "_iota _iota_type",
}
