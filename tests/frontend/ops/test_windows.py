"""Dynamic slices: every start, as an int and as a tensor, and what is refused."""

import numpy as np
import pytest
from support import both_ways, counting

import agog as ag


@pytest.mark.parametrize("size", [0, 1, 3, 5])
@pytest.mark.parametrize("wrap", [int, ag.asarray])
@both_ways
@pytest.mark.filterwarnings("ignore:.*trac")
def test_a_window_fits_or_is_an_index_error(size, wrap, stage):
    x = np.arange(10.0).reshape(2, 5)
    take = stage(lambda x, start: ag.dynamic_slice(x, start, size, axis=-1))
    clear = stage(lambda x, start: ag.dynamic_update_slice(x, ag.zeros((2, size)), start, 1))
    for start in [*range(-7, 8), -(2**63), 2**63 - 1]:
        first = start + 5 if start < 0 else start
        if 0 <= first <= 5 - size:
            cleared = x.copy()
            cleared[:, first : first + size] = 0
            assert take(x, wrap(start)).tolist() == x[:, first : first + size].tolist()
            assert clear(x, wrap(start)).tolist() == cleared.tolist()
            continue
        for function in take, clear:
            with pytest.raises(IndexError, match=rf"dynamic_.*size {size} at {start} .* shape \(2, 5\)"):
                function(x, wrap(start))


def test_a_new_start_compiles_nothing(own_cache):
    x = ag.arange(100)
    ag.dynamic_slice(x, 0, 2)
    with counting() as change:
        assert [ag.dynamic_slice(x, start, 2).tolist() for start in (7, 98)] == [[7, 8], [98, 99]]
    assert change["kernels_compiled"] == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ag.dynamic_slice(x, 1.0, 2), TypeError, "one integer"),
        (lambda x: ag.dynamic_slice(x, True, 2), TypeError, "one integer"),
        (lambda x: ag.dynamic_slice(x, [1], 2), TypeError, r"shape \(1,\)"),
        (lambda x: ag.dynamic_slice(x, 0, -1), ValueError, "negative"),
        (lambda x: ag.dynamic_slice(x, 0, 5), IndexError, r"size 5 .* \(4, 3\)"),
        (lambda x: ag.dynamic_slice(x, np.uint64(2**64 - 1), 1), IndexError, "does not fit"),
        (lambda x: ag.dynamic_slice(x, 0, 1, 2), ValueError, "axis 2"),
        (lambda x: ag.dynamic_update_slice(x, x[0], 0), ValueError, r"\(4, 3\) and \(3,\)"),
        (lambda x: ag.dynamic_update_slice(x, x[:2, :1], 0), ValueError, r"\(4, 3\) and \(2, 1\)"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=f"dynamic_.*{message}"):
        call(ag.zeros((4, 3)))
