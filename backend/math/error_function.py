"""The error function and its complement."""

from __future__ import annotations

import math

from agog.backend.builder import Value
from agog.backend.math.exponential import LN2_PARTS, count_doublings, exp_reduced, scale
from agog.backend.math.floats import at_most, polynomial
from agog.ir.dtypes import f32, f64

# From these arguments on, erf rounds to 1, and erfc to 0.
_ERF_LIMIT = {f32: 4.0, f64: 6.0}
_ERFC_LIMIT = {f32: 10.5, f64: 27.5}

# erf(a) / a - 1 as a polynomial in a², for a <= 1
_NEAR = {
    f32: (0.12837912, -0.3761232, 0.112801135, -0.026709208, 0.0049148845, -0.00056197116),
    f64: (
        0.12837916709551256,
        -0.37612638903183343,
        0.11283791670936892,
        -0.026866170641938008,
        0.005223977596453307,
        -0.0008548325465826309,
        0.00012055279746765741,
        -1.49244477411613e-05,
        1.6443885808827519e-06,
        -1.6181624160396032e-07,
        1.3604991497329852e-08,
        -7.583231113039012e-10,
    ),
}

# The fourth root of erfc(a) as a polynomial in a - 1, from 1 to _ERF_LIMIT. The fit minimises the
# error in erf. The root falls gently enough that no exponential or division is needed.
_FAR = {
    f32: (
        0.62976956,
        -0.41549042,
        0.0043953154,
        0.05044459,
        -0.0028608136,
        -0.0065452456,
        0.0019950052,
        -0.00018600425,
    ),
    f64: (
        0.6297695139034098,
        -0.4154853221616489,
        0.004315721727813628,
        0.050890549403065324,
        -0.004030979239211937,
        -0.004930831440262941,
        0.0007768021792716839,
        0.0002960944317438961,
        -7.335911121462932e-05,
        -9.569809447484402e-06,
        3.704476638601048e-06,
        1.9417211193879333e-07,
        -9.124434692872938e-08,
        -3.26158972611273e-08,
        1.2422888764716211e-08,
        -7.772965381477187e-10,
        -2.737794088389776e-10,
        6.452775929014388e-11,
        -5.7423604132208035e-12,
        1.9738776387933427e-13,
    ),
}

# With t = a / (a + _KNEE): (exp(-a²) / erfc(a) - a √π - 1) / t as a polynomial in t - 1/2, for a up to
# _ERFC_LIMIT and the rounded value of √π. As a polynomial in t, its terms would be large and cancel.
_KNEE = {f32: 2.0, f64: 2.25}
_EXCESS = {
    f32: (
        -1.2588292,
        0.35528362,
        0.5678608,
        -0.3337295,
        -0.5719855,
        0.30445865,
        0.6846809,
        -0.16293074,
        -0.5312695,
    ),
    f64: (
        -1.3213029419354039,
        0.5646097095676985,
        0.4485865052581608,
        -0.5975509390310102,
        -0.3033880724507343,
        0.7122276340000162,
        0.29988564388488564,
        -0.8884664399428565,
        -0.4153192331262342,
        1.1030159416089553,
        0.6883441324643994,
        -1.2925187371337234,
        -1.1561844475317489,
        1.3340648263462702,
        1.788853878690096,
        -1.0695346349901185,
        -2.410861834273857,
        0.4137667319401522,
        2.6721577057684076,
        0.4626830612316909,
        -2.188583966758483,
        -1.0239741906351973,
        0.9923913390543706,
        0.7212431184470816,
    ),
}


def erf(x: Value) -> Value:
    a = at_most(abs(x), _ERF_LIMIT[x.dtype])
    near = a.muladd(polynomial(a * a, _NEAR[x.dtype]), a)
    fourth_root = polynomial(a - 1.0, _FAR[x.dtype])
    root = fourth_root * fourth_root
    return (a < 1.0).select(near, root.muladd(-root, 1.0)).copysign(x)


def erfc(x: Value) -> Value:
    """exp(-a²) / (a √π + excess) for a = |x|. The excess falls from 1 to 0, so its errors count little."""
    a = at_most(abs(x), _ERFC_LIMIT[x.dtype])
    n, doublings = count_doublings(a * -a)
    high, low = LN2_PARTS[x.dtype]
    r = n.muladd(-low, a.fma(-a, n * -high))  # Rounding a² first would cost about a² ulp.
    t = a / (a + _KNEE[x.dtype])
    excess = t.muladd(polynomial(t - 0.5, _EXCESS[x.dtype]), 1.0)
    divisor = a.fma(math.sqrt(math.pi), excess)  # A second rounding here could take the error past 4 ulp.
    tail = scale(exp_reduced(r) / divisor, doublings)
    return (x < 0.0).select(2.0 - tail, tail)
