"""Calls of SciPy and scikit-learn, on tensors and on NumPy's arrays.

They need SCIPY_ARRAY_API=1 before SciPy is imported, which would change other tests. So `test_libraries.py`
runs this file in a process of its own.
"""

import inspect

import numpy as np
import pytest
import sklearn
from scipy import cluster, constants, differentiate, fft, integrate, ndimage, optimize, signal, special, stats
from scipy.optimize import elementwise
from scipy.spatial.transform import Rotation
from sklearn import metrics, model_selection, preprocessing
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import agog as ag

rng = np.random.default_rng(0)
# A call is given those that its parameters name.
DATA = {
    "x": rng.normal(size=24),
    "y": rng.normal(0.3, size=24),
    "p": rng.uniform(0.1, 0.9, 24),
    "q": rng.uniform(0.1, 0.9, 24),
    "X": rng.normal(1, [1, 2, 3], (24, 3)),
    "Y": rng.normal(size=(24, 3)),
    "ties": rng.integers(0, 6, 24) * 1.0,
    "gaps": np.where(rng.random(24) < 0.2, np.nan, rng.normal(size=24)),
    "labels": np.arange(24) % 3,
    "guesses": rng.integers(0, 3, 24),
}


def each(module, names, call):
    """`call` for each of these functions, which it takes as its first argument."""
    return {name: call.__get__(getattr(module, name)) for name in names.split()}


SCIPY = {
    **each(
        special,
        "entr erf erfinv expit gamma gammaln i0e log_ndtr logit ndtr ndtri psi logsumexp softmax log_softmax",
        lambda f, p: f(p),
    ),
    **each(special, "betaln chdtr gammainc rel_entr stdtr xlogy", lambda f, p, q: f(p, q)),
    "weighted logsumexp": lambda X, Y: special.logsumexp(X, axis=1, b=Y, return_sign=True),
    **each(fft, "fft ifft rfft irfft hfft ihfft fftn rfft2 dct idst fftshift", lambda f, X: f(X)),
    "cut fft": lambda x, y: fft.fft(x + 1j * y, n=10, norm="ortho"),
    "fht": lambda x: fft.fht(x, 0.1, 0.5),
    **each(
        stats,
        "entropy gmean hmean tvar skew kurtosis normaltest jarque_bera sem zscore iqr median_abs_deviation "
        "variation kstat circmean false_discovery_control combine_pvalues",
        lambda f, p: f(p),
    ),
    **each(stats, "pearsonr ttest_ind ttest_rel f_oneway bartlett levene", lambda f, x, y: f(x, y)),
    **each(stats, "kruskal mannwhitneyu", lambda f, ties, x: f(ties, x + 2)),
    "rankdata": lambda ties: stats.rankdata(ties),
    "mode": lambda ties: stats.mode(ties),
    "describe": lambda X: stats.describe(X)[1:],
    "quantile": lambda x, p: stats.quantile(x, p),
    "zscore with gaps": lambda gaps: stats.zscore(gaps, nan_policy="omit"),
    **each(signal, "convolve fftconvolve", lambda f, x, p: f(x, p[:3])),
    **each(signal, "detrend hilbert", lambda f, x: f(x)),
    "resample": lambda x: signal.resample(x, 10),
    "lfilter": lambda x, p: signal.lfilter(p[:3], p[3:4], x),
    "cumulative_simpson": lambda xp, y, p: integrate.cumulative_simpson(y, x=xp.sort(p)),
    "derivative": lambda xp, p: differentiate.derivative(xp.exp, p[:1]).df,
    "find_root": lambda p: elementwise.find_root(lambda u: u**3 - 0.5, (p[:1] - 1, p[:1] + 1)).x,
    "rosen_der": lambda x: optimize.rosen_der(x),
    "rotation": lambda X, Y: Rotation.from_rotvec(X).inv().apply(Y),
    "vq": lambda X, Y: cluster.vq.vq(cluster.vq.whiten(X), Y[:3]),
    "gaussian_filter": lambda X: ndimage.gaussian_filter(X, 1),
    "convert_temperature": lambda x: constants.convert_temperature(x, "C", "F"),
}


def transformed(estimator):
    return lambda X, Y: (estimator.fit_transform(X), estimator.transform(Y))


def regressed(estimator):
    return lambda X, y, Y, p: (estimator.fit(X, y, sample_weight=p).predict(Y), estimator.coef_)


def classified(estimator):
    return lambda X, labels, Y: (estimator.fit(X, labels).predict(Y), estimator.predict_proba(Y))


SKLEARN = {
    "StandardScaler": transformed(preprocessing.StandardScaler()),
    "MinMaxScaler": transformed(preprocessing.MinMaxScaler(clip=True)),
    "PolynomialFeatures": transformed(preprocessing.PolynomialFeatures()),
    "PCA": transformed(PCA(2, whiten=True, svd_solver="full")),
    "Ridge": regressed(Ridge(solver="svd")),
    "RidgeCV": regressed(RidgeCV()),
    "GaussianNB": classified(GaussianNB()),
    "LogisticRegression": classified(LogisticRegression(tol=1e-9)),
    "pipeline": classified(make_pipeline(preprocessing.StandardScaler(), LinearDiscriminantAnalysis())),
    "GaussianMixture": lambda X: (
        GaussianMixture(2, covariance_type="diag", init_params="random", random_state=0).fit(X).means_
    ),
    "split": lambda X, labels: model_selection.train_test_split(X, labels, random_state=0),
    "confusion_matrix": lambda labels, guesses: metrics.confusion_matrix(labels, guesses),
    "f1_score": lambda labels, guesses, p: metrics.f1_score(labels, guesses, average=None, sample_weight=p),
    "r2_score": lambda X, Y: metrics.r2_score(X, Y, multioutput="raw_values"),
    "roc_curve": lambda labels, p: metrics.roc_curve(labels % 2, p),
    "rbf_kernel": lambda X, Y: metrics.pairwise.rbf_kernel(X, Y),
    "distances in threads": lambda X, Y: metrics.pairwise_distances(X, Y, n_jobs=2),
}


def compare(call, dtype, tolerance):
    data = {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in DATA.items()}
    names, tensors = inspect.signature(call).parameters, ag.tree.map(ag.asarray, data)
    actual = call(*[(tensors | {"xp": ag})[name] for name in names])
    expected = call(*[(data | {"xp": np})[name] for name in names])
    for ours, theirs in zip(leaves(actual), leaves(expected), strict=True):
        assert isinstance(ours, ag.Tensor) and ours.shape == np.shape(theirs)
        np.testing.assert_allclose(ours.numpy(), theirs, tolerance, tolerance)
    np.testing.assert_equal(ag.tree.map(np.asarray, tensors), data)


def leaves(result):
    return [x for item in result for x in leaves(item)] if isinstance(result, tuple | list) else [result]


@pytest.mark.parametrize("name", SCIPY)
def test_scipy(name):
    compare(SCIPY[name], np.float64, 1e-11)


@pytest.mark.parametrize("name", ["erf", "logsumexp", "rfft", "skew", "ttest_ind", "rankdata"])
def test_scipy_in_float32(name):
    compare(SCIPY[name], np.float32, 1e-5)


@pytest.mark.filterwarnings("error")
def test_scipy_is_staged_and_differentiated():
    def f(x):
        return special.logsumexp(x) + stats.skew(x)

    x = DATA["x"]
    value, gradient = ag.value_and_grad(f)(ag.asarray(x))
    assert abs(value - f(x)) < 1e-12 and abs(ag.function(f)(ag.asarray(x)) - f(x)) < 1e-12
    np.testing.assert_allclose(gradient, optimize.approx_fprime(x, f), atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("f", [special.j0, stats.entropy, fft.dct])
def test_a_gradient_that_scipy_would_cut_is_refused(f):
    with pytest.raises(TypeError, match=r"would cut the gradient.*library_calls\.py"):
        ag.grad(lambda p: ag.sum(f(p) * p))(DATA["p"])
    gradient = ag.grad(lambda p: ag.sum(f(ag.stop_gradient(p)) * p))(DATA["p"])
    np.testing.assert_allclose(gradient, f(np.asarray(DATA["p"])))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: signal.oaconvolve(ag.tile(x, 10), x[:3]),
        lambda x: integrate.tanhsinh(lambda t: ag.exp(-t * t), x[0], x[0] + ag.inf),
        lambda x: integrate.nsum(lambda k: k**-2, x[0], x[0] + ag.inf),
        lambda x: GaussianMixture(2, init_params="random").fit(x.reshape(-1, 2)),
    ],
    ids=["oaconvolve", "tanhsinh", "nsum", "full covariances"],
)
def test_what_writes_through_a_view_is_refused(call):
    with (
        sklearn.config_context(array_api_dispatch=True),
        pytest.raises(TypeError, match="a slice, a reshape"),
    ):
        call(ag.asarray(DATA["p"]))


@pytest.mark.parametrize("name", SKLEARN)
def test_sklearn(name):
    with sklearn.config_context(array_api_dispatch=True):
        compare(SKLEARN[name], np.float64, 1e-5 if name == "GaussianNB" else 1e-9)


@pytest.mark.parametrize("name", ["PCA", "Ridge"])
def test_sklearn_in_float32(name):
    with sklearn.config_context(array_api_dispatch=True):
        compare(SKLEARN[name], np.float32, 1e-4)
