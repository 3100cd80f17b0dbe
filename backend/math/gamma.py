"""The logarithm of the gamma function, and its derivatives. All work in float64, whatever they are given.

Between their poles below zero they cross zero, and near those crossings only the absolute error is small.
"""

from __future__ import annotations

import math

from agog.backend.builder import Value
from agog.backend.math.double_float import Pair
from agog.backend.math.floats import polynomial
from agog.backend.math.logarithm import log
from agog.backend.math.power import log_pair
from agog.backend.math.trigonometric import sin_and_cos
from agog.ir.dtypes import f64

# From here up, a series in 1/x is used. Any x from 2.5 up to here is at most _STEPS above [1.5, 2.5].
_FAR, _STEPS = 7.5, 5

# Below this, lgamma is so far from zero at every float that the two terms of its reflection cannot cancel.
_REFLECTED = -32.0

# The slope of lgamma at 2, as a sum; and (lgamma(2 + t) - slope t) / t² for |t| <= 1/2
_SLOPE_PARTS = 0.42278433509846713, 4.942915152430645e-18
_LGAMMA_NEAR = (
    0.3224670334241132,
    -0.0673523010531981,
    0.02058080842778338,
    -0.007385551028673429,
    0.002890510330865901,
    -0.00119275391176255,
    0.0005096695196526673,
    -0.00022315475602710603,
    9.945761692157133e-05,
    -4.492628637818162e-05,
    2.050601970174762e-05,
    -9.43891959627718e-06,
    4.3828545383846665e-06,
    -2.043022895180944e-06,
    9.242852225162277e-07,
    -4.3454173670260496e-07,
    2.7475390051909663e-07,
    -1.3029870239068415e-07,
)

# (lgamma(x) - (x - 1/2) (log x - 1) - _STIRLING) x as a polynomial in 1/x², for x >= _FAR
_STIRLING = 0.4189385332046727  # (log 2π - 1) / 2
_LGAMMA_FAR = (
    0.08333333333333326,
    -0.002777777777459096,
    0.0007936505833662055,
    -0.0005951870494789159,
    0.0008360907821978846,
    -0.0016209110012943666,
)

# The positive root of digamma, as a sum; and x digamma(x) / (x - root) as a polynomial in x - 3/2, to ±1
_ROOT_PARTS = 1.4616321449683622, 9.549995429965697e-17
_DIGAMMA_NEAR = (
    1.4265838140477494,
    0.3156147441096421,
    -0.06281369492028009,
    0.017935099659919154,
    -0.005921836374548631,
    0.002105524545092133,
    -0.0007808823641182768,
    0.00029713868179595044,
    -0.00011492418525016167,
    4.492540868403583e-05,
    -1.7687399290721572e-05,
    6.997475396448969e-06,
    -2.77746539826015e-06,
    1.1045107490496943e-06,
    -4.4011575678977533e-07,
    1.7657566293575284e-07,
    -7.049556128271437e-08,
    2.6681325057787172e-08,
    -1.0661704743414121e-08,
    5.71436842361526e-09,
    -2.2848488990313067e-09,
    5.167391964917941e-13,
    -1.474636222647665e-13,
    3.3210274781023105e-10,
    -1.3283127407051833e-10,
)

# (log x - 1/2x - digamma(x)) x² as a polynomial in 1/x², for x >= _FAR
_DIGAMMA_FAR = (
    0.08333333333333234,
    -0.008333333329326148,
    0.003968251321920859,
    -0.004166023188837169,
    0.007504173415236672,
    -0.017314958253624353,
)

# The Bernoulli numbers B₂, B₄, ..., which are enough for polygamma from x = order + _TAIL_FROM up
_BERNOULLI = (
    1 / 6,
    -1 / 30,
    1 / 42,
    -1 / 30,
    5 / 66,
    -691 / 2730,
    7 / 6,
    -3617 / 510,
    43867 / 798,
    -174611 / 330,
)
_TAIL_FROM = 9.0
_MAX_ORDER = 170.0  # The next factorial overflows.


def lgamma(given: Value) -> Value:
    """log |Γ(x)|. Near zero, Γ(x) is Γ(2 + t) times or over a product, for t = x - round(x)."""
    k, x = given.k, given.astype(f64)
    n, a = x.rint(), abs(x)
    t, is_far = x - n, (x >= _FAR) | (x < _REFLECTED)
    product = (n == 0.0).select(x.fma(x, x), (n == 1.0).select(x, 1.0))
    for step in range(1, _STEPS + 1):
        product = (n >= 2.0 + step).select(product * (x - step), product)
    factor, lost = k.local(f64, product, x.lanes), k.local(f64, 0.0, x.lanes)
    is_below = (n < 0.0) & ~is_far
    with k.when(is_below.any()):
        falling = _falling_product(t, is_below.select(n, 0.0))
        factor.value = is_below.select(falling.high, product)
        lost.value = is_below.select(falling.low / falling.high, 0.0)
    argument = is_far.select(a, abs(factor.value))
    logarithm = log_pair(argument) if given.dtype is f64 else Pair(log(argument), x.constant(0.0))

    sign, (slope, slope_low) = (n < 2.0).select(x.constant(-1.0), 1.0), _SLOPE_PARTS
    rest = t.muladd(t.muladd(polynomial(t, _LGAMMA_NEAR), slope_low), sign * (logarithm.low + lost.value))
    near = t.fma(slope, sign * logarithm.high) + rest

    inverse = 1.0 / a
    series = inverse.muladd(polynomial(inverse * inverse, _LGAMMA_FAR), _STIRLING)
    far = (a - 0.5).muladd(logarithm.high - 1.0 + logarithm.low, series)
    result = k.local(f64, is_far.select(far, near), x.lanes)
    with k.when((x < _REFLECTED).any(), likely=False):
        sine, _ = _sin_and_cos_pi(abs(t))
        result.value = (x < _REFLECTED).select(-log(a * sine * (1 / math.pi)) - far, result.value)
    is_infinite = ((x <= 0.0) & (t == 0.0)) | (a == math.inf)
    return is_infinite.select(math.inf, result.value).astype(given.dtype)


def _falling_product(t: Value, n: Value) -> Pair:
    """(t + 1) t (t - 1) ... (t + n), for a whole n <= 0."""
    k, first = t.k, Pair.sum(t.constant(1.0), t)
    high, low, step = (k.local(f64, initial, t.lanes) for initial in (first.high, first.low, 0.0))
    with k.repeat() as loop:
        goes_on = step.value >= n
        loop.leave_if(~goes_on.any())
        product = Pair(high.value, low.value) * goes_on.select(t + step.value, 1.0)
        high.value, low.value = product.high, product.low
        step.value -= 1.0
    return Pair(high.value, low.value)


def _sin_and_cos_pi(a: Value) -> tuple[Value, Value]:
    """sin πa and cos πa, for a from 0 to 1/2."""
    swaps = a > 0.25
    sine, cosine = sin_and_cos(swaps.select(0.5 - a, a) * math.pi)
    return swaps.select(cosine, sine), swaps.select(sine, cosine)


def digamma(given: Value) -> Value:
    """ψ(x) = ψ(x + 1) - 1/x = ψ(1 - x) - π cot πx. At ±0 it is ∓inf, and at the other poles NaN."""
    k, x = given.k, given.astype(f64)
    reflects = x <= -0.5
    y = reflects.select(1.0 - x, x)
    is_small = y < 0.5
    base, steps = is_small.select(y + 1.0, y), is_small.select(-1.0 / y, 0.0)
    for _ in range(_STEPS):
        descends = base > 2.5
        base = descends.select(base - 1.0, base)
        steps = descends.select(steps + 1.0 / base, steps)
    root, root_low = _ROOT_PARTS
    ratio = polynomial(base - 1.5, _DIGAMMA_NEAR) / base
    near = (base - root).muladd(ratio, ratio.muladd(-root_low, steps))

    inverse = 1.0 / y
    far = log(y) - inverse * inverse.muladd(polynomial(inverse * inverse, _DIGAMMA_FAR), 0.5)
    result = k.local(f64, (y < _FAR).select(near, far), x.lanes)
    with k.when(reflects.any(), likely=False):
        t = x - x.rint()
        sine, cosine = _sin_and_cos_pi(abs(t))
        reflected = (cosine / sine).copysign(t).muladd(-math.pi, result.value)
        result.value = reflects.select((t == 0.0).select(math.nan, reflected), result.value)
    final: Value = result.value
    return final.astype(given.dtype)


def polygamma(order: Value, given: Value) -> Value:
    """That derivative of digamma, for a whole order from 1 to _MAX_ORDER. Any other order gives NaN."""
    k, (n, x) = given.k, order.astype(f64).unify(given.astype(f64))
    is_known = (n >= 1.0) & (n <= _MAX_ORDER) & (n == n.floor())
    n = is_known.select(n, 1.0)
    sign = (n * 0.5 == (n * 0.5).floor()).select(n.constant(-1.0), 1.0)
    is_negative, fraction = x < 0.0, x - x.floor()
    total = k.local(f64, _power_sum(n, is_negative.select(fraction, x)), x.lanes)
    with k.when(is_negative.any(), likely=False):
        # The terms below zero, mirrored, are a sum from the one nearest to zero less a sum from 1 - x.
        nearest = (fraction > 0.0).select(x.ceil() - x, 1.0)
        mirrored = _power_sum(n, nearest) - _power_sum(n, is_negative.select(1.0 - x, 1.0))
        total.value = is_negative.select(sign.muladd(mirrored, total.value), total.value)
    return is_known.select(sign * total.value, math.nan).astype(given.dtype)


def _power_sum(n: Value, x: Value) -> Value:
    """The sum of n! / y^(n + 1) over y = x, x + 1, ..., for x >= 0: a few terms, then Euler-Maclaurin."""
    k = x.k
    count = (n + _TAIL_FROM - x).ceil().maximum(0.0)
    inverse = 1.0 / (x + count)
    square, series = inverse * inverse, x.constant(0.0)
    for index, bernoulli in reversed(list(enumerate(_BERNOULLI, 1))):
        weight = bernoulli / math.factorial(2 * index)
        series = (series + weight) * ((n + (2.0 * index - 2)) * (n + (2.0 * index - 1)) * square)
    tail = _falling_power(n - 1.0, inverse) * (1.0 + (n * 0.5).muladd(inverse, series))
    total, left = k.local(f64, tail, x.lanes), k.local(f64, count, x.lanes)
    with k.repeat() as loop:  # from the smallest term to the largest
        goes_on = left.value > 0.0
        loop.leave_if(~goes_on.any())
        left.value -= 1.0
        total.value += goes_on.select(_falling_power(n, 1.0 / (x + left.value)), 0.0)
    result: Value = total.value
    return result


def _falling_power(n: Value, inverse: Value) -> Value:
    """n! inverse^(n + 1), a factor of each at a time so that neither leaves the range of a float alone."""
    k = n.k
    product, factor = k.local(f64, inverse, n.lanes), k.local(f64, n, n.lanes)
    with k.repeat() as loop:
        goes_on = factor.value > 0.0
        loop.leave_if(~goes_on.any())
        product.value = goes_on.select(product.value * (factor.value * inverse), product.value)
        factor.value -= 1.0
    result: Value = product.value
    return result
