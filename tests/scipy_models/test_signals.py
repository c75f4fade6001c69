"""``scipy.signal``, ``scipy.fft`` and ``scipy.ndimage``, against SciPy and finite differences.

Most options are checked on the NumPy engine, which compiles nothing. NUMLIFT_TEST_ALL=1 runs every
combination, and every case as machine code.
"""

import itertools
import os

import numpy as np
import pytest
from scipy import fft, fftpack, ndimage, signal

import numlift as nl
from numlift.errors import FallbackError

EVERYTHING = bool(os.environ.get("NUMLIFT_TEST_ALL"))
RNG = np.random.default_rng(0)
MODES = ["constant", "nearest", "reflect", "mirror", "wrap", "grid-constant", "grid-wrap"]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


X, ROWS, IMAGE, KERNEL = normal(40), normal(3, 30), normal(6, 7), normal(2, 3)
B, A = np.array([0.5, 0.2, -0.1]), np.array([1.5, -0.4, 0.2, 0.1])
SOS = signal.butter(3, 0.3, output="sos")
POINTS = 3 + 4 * normal(2, 20)


def combinations(*options, share=4):
    """All of them if everything is asked for, and otherwise about one in ``share``."""
    every = list(itertools.product(*options))
    chosen = np.random.default_rng(0).permutation(len(every))[:: 1 if EVERYTHING else share]
    return [every[k] for k in sorted(chosen)]


def parts(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def assert_agree(got, want, tolerance=1e-11):
    for mine, theirs in zip(parts(got), parts(want), strict=True):
        assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape)
        relative = 1e-5 if theirs.dtype.char in "fF" else tolerance
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(mine, theirs, rtol=0, atol=relative * scale)


def check_values(f, *args, engine="numpy"):
    compiled = nl.jit(f, fallback="error", engine="native" if EVERYTHING else engine)
    assert_agree(compiled(*args), f(*args))


def loss_of(f):
    return lambda *args: sum(np.sum(np.sin(np.real(y) + 2 * np.imag(y))) for y in parts(f(*args)))


def check_gradient(f, *args, engine="numpy"):
    loss = loss_of(f)
    gradient = nl.value_and_grad(loss, argnums=tuple(range(len(args))))
    value, slopes = nl.jit(gradient, fallback="error", engine="native" if EVERYTHING else engine)(
        *args
    )
    assert value == pytest.approx(loss(*args), rel=1e-9)
    for k, slope in enumerate(slopes):
        step = 1e-6 * RNG.normal(size=np.shape(slope))
        low, high = (loss(*args[:k], args[k] + s, *args[k + 1 :]) for s in (-step, step))
        assert np.sum(slope * step) == pytest.approx((high - low) / 2, rel=1e-5, abs=1e-12)


def with_ones(sos):
    return np.where(np.arange(6) == 3, 1, sos)


CALLS = {
    "lfilter": (lambda b, a, x, zi: signal.lfilter(b, a, x, zi=zi), B, A, ROWS, normal(1, 3)),
    "lfilter, short": (lambda x, zi: signal.lfilter(B, A, x, zi=zi), normal(2), normal(3)),
    "lfilter, long": (signal.lfilter, B, np.r_[1, 0.03 * normal(20)], X),
    "lfilter, finite": (lambda b, x, zi: signal.lfilter(b, 2, x, 0, zi), B, IMAGE, normal(2, 1)),
    "lfilter, complex": (lambda a, x: signal.lfilter(B, a * 1j**A, x), A, X),
    "lfiltic": (signal.lfiltic, B, A, normal(3), normal(2)),
    "sosfilt": (lambda s, x, z: signal.sosfilt(with_ones(s), x, zi=z), SOS, X, normal(2, 2)),
    "sosfilt_zi": (signal.sosfilt_zi, SOS),
    "filtfilt": (signal.filtfilt, B, A, ROWS),
    "sosfiltfilt": (lambda x: signal.sosfiltfilt(SOS, x, 0), ROWS.T),
    "convolve": (lambda x, k: signal.convolve(x, k, "same", "direct"), IMAGE, KERNEL),
    "fftconvolve": (lambda x, k: signal.fftconvolve(x, k, "valid"), IMAGE, KERNEL),
    "oaconvolve": (signal.oaconvolve, normal(100), B),
    "convolve2d": (lambda x, k, c: signal.convolve2d(x, k, fillvalue=c), IMAGE, KERNEL, 0.5),
    "welch": (lambda x, fs: signal.welch(x, fs, nperseg=8), ROWS, 2.0),
    "periodogram": (signal.periodogram, X),
    "csd": (lambda x, y: signal.csd(x, y, nperseg=9, detrend="linear"), X, normal(37)),
    "spectrogram": (lambda x: signal.spectrogram(x, nperseg=8), X),
    "stft": (lambda x: signal.stft(x, nperseg=8), X),
    "hilbert": (signal.hilbert, X),
    "detrend": (lambda x: signal.detrend(x, bp=[1, 10]), ROWS),
    "savgol_filter": (lambda x, delta: signal.savgol_filter(x, 7, 3, 1, delta), ROWS, 0.5),
    "resample": (lambda x: signal.resample(x, 25), X),
    "freqz": (lambda b, a: signal.freqz(b, a, 16), B, A),
    "get_window": (lambda beta: signal.get_window(("kaiser", beta), 11), 2.0),
    "lsim": (lambda a: signal.lsim(([1.0], a), X[:9], np.arange(9) / 4)[1], A),
    "tukey": (lambda alpha: signal.windows.tukey(11, alpha), 0.45),
    "resample_poly": (lambda x: signal.resample_poly(x, 3, 2), X),
    "butter": (lambda cutoff: signal.butter(3, cutoff), 0.3),
    "butter, sections": (lambda band: signal.butter(3, band, "band", output="sos"), A[:1:-1]),
    "rfftn": (lambda x: fft.irfftn(fft.rfftn(x) ** 2, (4, 5)), IMAGE),
    "fftpack.rfft": (lambda x: fftpack.irfft(fftpack.rfft(x, axis=0) ** 2, 4), IMAGE),
    "dctn": (lambda x: fft.dctn(x, norm="ortho"), IMAGE),
    "gaussian_filter": (ndimage.gaussian_filter, IMAGE, 1.2),
    "gaussian_laplace": (lambda x: ndimage.gaussian_laplace(x, (1, 0.7), mode="wrap"), IMAGE),
    "gaussian_gradient_magnitude": (ndimage.gaussian_gradient_magnitude, IMAGE, 0.8),
    "uniform_filter": (lambda x: ndimage.uniform_filter(x, (4, 9), origin=-1), IMAGE),
    "sobel": (lambda x, c: ndimage.sobel(x, 0, mode="constant", cval=c), IMAGE, 1.5),
    "ndimage.convolve": (ndimage.convolve, IMAGE, KERNEL),
    "map_coordinates": (ndimage.map_coordinates, IMAGE, POINTS),
    "shift": (lambda x, by: ndimage.shift(x, by, mode="nearest"), IMAGE, normal(2)),
    "zoom": (lambda x: ndimage.zoom(x, (1.5, 0.7), order=2), IMAGE),
    "affine_transform": (lambda x, m: ndimage.affine_transform(x, m, order=1), IMAGE, KERNEL),
    "center_of_mass": (ndimage.center_of_mass, abs(IMAGE)),
}
AS_MACHINE_CODE = {"lfilter", "lfilter, long", "sosfilt", "gaussian_filter", "ndimage.convolve"}

SLOWER = {"lsim", "oaconvolve", "resample_poly", "spectrogram", "gaussian_laplace", "filtfilt"}
SLOWER |= {"gaussian_gradient_magnitude", "center_of_mass", "zoom"}


@pytest.mark.parametrize("name", [name for name in CALLS if EVERYTHING or name not in SLOWER])
def test_gradients(name):
    check_gradient(*CALLS[name], engine="native" if name in AS_MACHINE_CODE else "numpy")


@pytest.mark.parametrize("name", CALLS if EVERYTHING else ["lfilter", "ndimage.convolve"])
def test_both_modes_to_second_order(name):
    f, *args = CALLS[name]
    nl.check_grads(loss_of(f), tuple(args), order=2)


@pytest.mark.parametrize("name", CALLS if EVERYTHING else ["lfilter", "gaussian_filter"])
def test_vmap_over_each_argument(name):
    f, *args = CALLS[name]
    for k in range(len(args)):

        def loss(x, k=k):
            return loss_of(f)(*args[:k], x, *args[k + 1 :])

        batch = np.stack([args[k], 0.9 * args[k]])
        values, slopes = nl.vmap(nl.value_and_grad(loss))(batch)
        assert_agree(values, np.array([loss(x) for x in batch]), 1e-9)
        assert_agree(slopes[1], nl.grad(loss)(batch[1]), 1e-9)


def test_an_ill_conditioned_filter_has_scipys_bits():
    b, a = signal.butter(8, 0.02)
    x, zi = normal(500), normal(8)
    got, want = nl.jit(signal.lfilter)(b, a, x, zi=zi), signal.lfilter(b, a, x, zi=zi)
    assert_agree(got, want, tolerance=0)


def test_a_rule_may_filter_its_tangents():
    def run(x, zi):
        return signal.sosfilt(SOS, x, zi=zi)[0]

    ruled = nl.custom_jvp(run)
    ruled.defjvp(lambda primals, tangents: (run(*primals), run(*tangents)))
    check_gradient(ruled, X, normal(2, 2))


def test_samples_that_are_not_used_spoil_no_gradient():
    def early(a, x):
        return signal.lfilter(B, a, x)[:10].sum()

    assert_agree(nl.grad(early)(A, np.r_[X[:10], np.nan, 1.0]), nl.grad(early)(A, X[:10]))


def test_filters_serve_every_length_from_the_second():
    def f(x):
        y = signal.lfilter(B, A, x, zi=np.ones(3))[0]
        y = ndimage.gaussian_filter1d(signal.convolve(y, B, "same"), 1.0)
        return np.sum(signal.welch(signal.fftconvolve(y, B), nperseg=8)[1])

    compiled = nl.jit(nl.grad(f), fallback="error")
    for n in (20, 30, 41):
        assert_agree(compiled(normal(n)), nl.grad(f)(normal(n)))
    assert len(nl.explain(compiled, normal(50)).recompilations) == 1


def test_one_program_serves_every_sigma():
    compiled = nl.jit(ndimage.gaussian_filter, fallback="error")
    for sigma in (1.0, 0.0, 0.3, 5.0):
        assert_agree(compiled(IMAGE, sigma), ndimage.gaussian_filter(IMAGE, sigma))
    assert not nl.explain(compiled, IMAGE, 2.0).recompilations


def test_sliding_windows_neither_clamp_nor_pad_at_each_tap():
    plan = str(nl.explain(ndimage.gaussian_filter1d, normal(5000), 2.0).plan())
    taps = plan[plan.rindex("in 2*n + 1") :]
    assert "minimum" not in taps
    assert "select" not in taps


def test_frames_cost_their_own_size_in_reverse_mode():
    def energy(x):
        return np.sum(np.lib.stride_tricks.sliding_window_view(x, 10)[::6] ** 2)

    assert "float64[31, 10]" not in str(nl.explain(nl.grad(energy), X).program)
    check_gradient(energy, X)


@pytest.mark.parametrize(
    ("name", "suffix", "norm", "dtype"),
    combinations(
        ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"],
        ["", "2", "n"],
        [None, "ortho", "forward"],
        "dfl",
        share=12,
    ),
)
def test_fourier_transforms(name, suffix, norm, dtype):
    size = (5, 8) if suffix else 9
    check_values(
        lambda x: getattr(fft, name + suffix)(x, size, norm=norm), (9 * IMAGE).astype(dtype)
    )


@pytest.mark.parametrize(
    ("module", "name", "type", "norm"),
    combinations([fft, fftpack], ["dctn", "idctn", "dstn", "idstn"], [1, 2, 3, 4], [None, "ortho"]),
)
def test_sine_and_cosine_transforms(module, name, type, norm):
    check_values(lambda x: getattr(module, name)(x, type, norm=norm), IMAGE)


@pytest.mark.parametrize(
    ("function", "mode", "boundary", "is_swapped"),
    combinations(
        [signal.convolve2d, signal.correlate2d],
        ["full", "same", "valid"],
        ["fill", "wrap", "symm"],
        [False, True],
    ),
)
def test_planar_convolutions(function, mode, boundary, is_swapped):
    pair = (IMAGE, KERNEL + 1j)[:: -1 if is_swapped else 1]
    check_values(lambda x, k: function(x, k, mode, boundary, 2.0), *pair)


@pytest.mark.parametrize(("mode", "origin"), combinations(MODES, [0, -1], share=2))
def test_boundaries_and_origins_of_filters(mode, origin):
    options = {"mode": mode, "origin": origin, "cval": 1.5}
    check_values(lambda x, w: ndimage.convolve1d(x, w, 0, **options), IMAGE, normal(18))
    check_values(lambda x, w: ndimage.correlate(x, w, **options), IMAGE, KERNEL + 1j)


@pytest.mark.parametrize(("mode", "order"), combinations(MODES, range(6), share=3))
def test_boundaries_and_orders_of_splines(mode, order):
    ties = np.tile(np.arange(-20, 20, 0.5), (2, 1)) * [[1], [0]]
    points = np.hstack([POINTS, ties, [[np.nan], [1]]] if order else [POINTS, ties])
    check_values(
        lambda x, at: ndimage.map_coordinates(x, at, None, order, mode, 1.5), IMAGE, points
    )


def test_linear_interpolation_has_the_inner_slope_at_both_ends():
    slopes = nl.grad(lambda at: ndimage.map_coordinates(X, [at], order=1).sum())(
        np.array([0.0, 39])
    )
    assert_agree(slopes, np.diff(X)[[0, -1]])


def test_a_weight_of_zero_passes_no_nan_on_but_has_a_slope():
    cross, holed = np.array([[0, 1.0, 0], [1, 1, 1], [0, 1, 0]]), IMAGE.copy()
    holed[2, 3] = np.nan
    check_values(ndimage.correlate, holed, cross, engine="native")
    check_gradient(ndimage.correlate, IMAGE, cross)


def test_integer_images_are_rounded_as_in_scipy():
    flat = np.full((6, 7), 255, np.uint8) - (IMAGE > 1)
    check_values(ndimage.gaussian_filter1d, flat, 1.3, 0, engine="native")
    check_values(lambda x, by: ndimage.shift(x, by), flat, 0.4)
    check_gradient(lambda by: ndimage.shift(flat, by, output=float), 0.4)


def test_output_is_written_and_returned():
    def f(x, out):
        return ndimage.laplace(x, output=out)

    out = np.zeros_like(IMAGE)
    assert nl.jit(f, fallback="error")(IMAGE, out) is out
    assert_agree(out, ndimage.laplace(IMAGE))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: signal.lfilter(B, A, x, zi=x[:2]),
        lambda x: signal.sosfilt(x[:6], x),
        lambda x: signal.filtfilt(B, A, x[:9]),
        lambda x: signal.detrend(x * np.inf),
        lambda x: fft.rfft(x * 1j),
        lambda x: fft.dct(x, 5),
        lambda x: ndimage.correlate1d(x, B, origin=2),
        lambda x: ndimage.gaussian_filter(x, 1.0, mode="periodic"),
        lambda x: ndimage.shift(x, 1.0, order=6),
    ],
)
def test_errors_are_scipys(f):
    with pytest.raises((ValueError, TypeError, RuntimeError)) as expected:
        f(X)
    with pytest.raises(expected.type):
        nl.jit(f, fallback="error")(X)


def test_an_option_that_is_not_compiled_falls_back_by_name():
    def f(x):
        return ndimage.correlate(x, KERNEL, axes=(1, 0))

    with pytest.raises(FallbackError, match=r"scipy.ndimage.correlate.*`axes`"):
        nl.jit(f, fallback="error")(IMAGE)
    assert_agree(nl.jit(f, fallback="allow")(IMAGE), f(IMAGE))
