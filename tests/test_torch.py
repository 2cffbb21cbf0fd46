"""`gapkernel.torch` inside GPyTorch and BoTorch. These tests need the extra `torch`, and one of them BoTorch."""

import copy
import doctest
import pickle
import tracemalloc

import numpy as np
import pytest

import gapkernel as gk
from tests import naive
from tests.tiles.examples import distinct_words, words

REASON = 'PyTorch is large, so only pip install ".[torch]" brings it'
torch, gpytorch = pytest.importorskip("torch", reason=REASON), pytest.importorskip("gpytorch", reason=REASON)

import gapkernel.torch  # noqa: E402
from gapkernel.torch import GPKernel, TokenCodes  # noqa: E402

X = list(dict.fromkeys(words(70, sizes=(3, 12))))
CODES = TokenCodes(X)
PLAIN = gk.Subsequence({1: 1.0, 2: 0.5, 3: 2.0}, decay=0.6, match_decay=0.4)
RAW = PLAIN.replace(normalize=False)
both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def rows(items=X, dtype=torch.float64):
    return CODES.encode(items).to(dtype)


def targets(items, dtype):
    return torch.tensor([item.count("ab") + item.count("a") / len(item) for item in items], dtype=dtype)


class Process(gpytorch.models.ExactGP):
    def __init__(self, items, dtype):
        super().__init__(rows(items, dtype), targets(items, dtype), gpytorch.likelihoods.GaussianLikelihood())
        self.covariance = gpytorch.kernels.ScaleKernel(GPKernel(PLAIN, CODES))
        self.to(dtype)

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(x.shape[:-1]), self.covariance(x))

    def fit(self, steps):
        likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(self.likelihood, self)
        optimizer, losses = torch.optim.Adam(self.parameters(), 0.1), []
        for _ in range(steps):
            optimizer.zero_grad()
            losses.append(-likelihood(self(*self.train_inputs), self.train_targets))
            losses[-1].backward()
            optimizer.step()
        self.eval()
        return losses


@pytest.fixture
def work(monkeypatch):
    """The number of values that each call of the kernel computes, with "derivatives" for each call for those."""
    seen = []

    def counting(method):
        return lambda *arguments: (values := method(*arguments), seen.append(values.size))[0]

    def watching(kernel, rows, columns, options):
        seen.extend(["derivatives"] if options.wrt else [])
        return engine(kernel, rows, columns, options)

    engine = gk.Kernel._engine
    monkeypatch.setattr(gk.Kernel, "_engine", watching)
    for name in ("gram", "pairs", "diag"):
        monkeypatch.setattr(gk.Kernel, name, counting(getattr(gk.Kernel, name)))
    return seen


def test_the_docstrings_examples_run():
    assert doctest.testmod(gapkernel.torch) == (0, 6)


@pytest.mark.parametrize(
    ("items", "tokenizer"),
    [
        (["naïve", "", "日本"], None),
        (["CCl", "[NH4+]Br"], "smiles"),
        (["a good film", "bad"], "words"),
        ([[3, 0, 3], ["x", ("y", 1)]], None),
    ],
)
def test_decode_undoes_encode(items, tokenizer):
    codes = TokenCodes(items, tokenizer=tokenizer)
    x = codes.encode(items)
    assert x.dtype == torch.float32 and codes.encode(items[-1:]).shape == (1, x.shape[1])
    assert (codes.decode(x), codes.decode(x[0]), codes.decode(x[:, None])) == (items, items[0], [[s] for s in items])
    assert torch.equal(TokenCodes(items[::-1], tokenizer=tokenizer).encode(items), x)


def test_a_new_token_is_named():
    with pytest.raises(ValueError, match="item 2 of items has the token 'Br', which has no code"):
        TokenCodes(["CCl"], tokenizer="smiles").encode(["C", "", "BrC"])


@pytest.mark.parametrize("value", [0.5, -1, 5, float("nan")])
def test_a_row_that_is_not_of_codes_is_refused(value):
    with pytest.raises(ValueError, match=r"not one of these 4 codes.*Normalize"):
        GPKernel(PLAIN, CODES)(torch.tensor([[1.0, value]])).to_dense()


@pytest.mark.parametrize(("own", "given"), [("smiles", None), (None, "smiles"), ("smiles", "smiles"), (None, list)])
def test_the_tokenizer_may_come_from_either_side(own, given):
    molecules, kernel = ["CCl", "ClCCBr", "CCC"], gk.Subsequence(2, tokenizer=own)
    codes = TokenCodes(molecules, tokenizer=given)
    covariance, expected = GPKernel(kernel, codes), kernel.replace(tokenizer=own or given).gram(molecules)
    np.testing.assert_allclose(covariance(codes.encode(molecules)).to_dense().detach(), expected, atol=1e-6)
    np.testing.assert_allclose(covariance.kernel.gram(molecules), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((gk.Subsequence(tokenizer="words"), TokenCodes(["C"], "smiles")), "give them the same"),
        ((PLAIN, CODES, {"decay": (0.7, 0.9)}), r"decay is 0.6, .* bounds are \(0.7, 0.9\)"),
        ((PLAIN, CODES, None, ["gap"]), "no parameter 'gap'"),
        ((PLAIN, X), "not Subsequence and list"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        GPKernel(*arguments)


def test_each_free_path_is_a_parameter_that_stays_within_its_bounds():
    kernel = 2 * PLAIN.replace(length={1: 0.0, 2: 3.0}, decay=1.0) + gk.Subsequence(2, decay=0.2, gap_weights={"a": 3})
    covariance = GPKernel(kernel, CODES, {"k1__k1__match_decay": (0.1, 0.7)}, ["k1__k2__scale"])
    paths = ["k1__k1__length", "k1__k1__decay", "k1__k1__match_decay", "k2__decay"]
    assert {name: p.shape for name, p in covariance.named_parameters()} == {f"raw_{path}": (1,) for path in paths}
    assert covariance.kernel.parameters["k1__k1__length"] == {1: 0, 2: pytest.approx(3, rel=1e-5)}
    assert covariance.kernel.parameters["k1__k1__decay"] == pytest.approx(0.9999, abs=1e-6)
    for parameter in covariance.parameters():
        parameter.data.fill_(100)
    found = covariance.kernel.parameters
    assert [found[path] for path in paths[1:]] == pytest.approx([1, 0.7, 1 / 3]) and found["k1__k2__scale"] == 2


def picks(*shape, seed=0, among=None):
    return np.random.default_rng(seed).integers(among or len(X), size=shape)


WITH_TRAINING = np.concatenate([picks(5, 1, seed=1), np.tile([7, 3, 9], (5, 1)), picks(5, 1, seed=2)], axis=1)
SHAPES = {
    "in order": (np.arange(6), np.arange(6)),
    "repeats": (picks(9, among=5), picks(7, seed=1)),
    "broadcast": (picks(2, 1, 3), picks(4, 2, seed=1)),
    "candidates beside training items": (picks(5, 2), WITH_TRAINING),
    "the same, transposed": (WITH_TRAINING, picks(5, 2)),
    "the joint matrix": (WITH_TRAINING, WITH_TRAINING),
    "folds": (picks(3, 6, among=8), picks(3, 6, among=8)),
    "large batches": (picks(2, 17), picks(2, 17, seed=1)),
    "no rows": (picks(0), picks(3)),
}


def assert_right(kernel, i, j, diag, training=False):
    """The values are those of the definition, and the gradient is that of the matrix's own derivatives."""
    covariance, x = GPKernel(kernel, CODES).double().train(training), rows()
    found = covariance(x[i], x[j], diag=diag).to_dense()
    K, derivatives = covariance.kernel.gradient(X)
    entries = (i, j) if diag else (i[..., :, None], j[..., None, :])
    np.testing.assert_allclose(found.detach(), K[entries], rtol=1e-12)
    if found.numel():
        weights = np.random.default_rng(0).normal(size=found.shape)
        (found * torch.tensor(weights)).sum().backward()
        for name, raw, constraint in covariance.named_parameters_and_constraints():
            (slope,) = torch.autograd.grad(constraint.transform(raw).sum(), raw)
            by_value = np.tensordot(weights, derivatives[name.removeprefix("raw_")][entries], weights.ndim)
            by_value = (
                by_value[np.array(list(kernel.parameters["length"].values())) > 0] if name == "raw_length" else by_value
            )
            np.testing.assert_allclose(raw.grad, by_value * slope.numpy(), rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_values_and_gradients_for_every_shape_of_batch(shape, training):
    assert_right(RAW, *SHAPES[shape], diag=False, training=training)


def test_only_training_on_a_small_matrix_computes_the_derivatives_with_the_values(work, monkeypatch):
    def calls(covariance):
        work.clear()
        total = covariance(rows(X[:9])).to_dense().sum()
        forward = work.copy()
        if total.requires_grad:
            total.backward()
        return forward, work[len(forward) :]

    assert calls(GPKernel(PLAIN, CODES)) == (["derivatives"], [])
    assert calls(GPKernel(PLAIN, CODES).eval()) == ([81], ["derivatives"])
    with torch.no_grad():
        assert calls(GPKernel(PLAIN, CODES)) == ([81], [])
    monkeypatch.setattr(gapkernel.torch, "JET_ENTRIES", 81 * 5)
    assert calls(GPKernel(PLAIN, CODES)) == ([81], ["derivatives"])


@pytest.mark.parametrize("diag", [False, True])
@pytest.mark.parametrize(
    "kernel",
    [PLAIN, RAW.replace(length={1: 0, 2: 1, 3: 1}), 2 * RAW * gk.Substring(1) + 0.5, RAW.rbf(0.3), RAW.tanimoto() ** 2],
    ids=["normalised", "a weight of 0", "a sum", "rbf", "tanimoto"],
)
def test_values_and_gradients_for_the_algebra(kernel, diag, seams):
    seams.set(JET_ENTRIES=2**11)  # so that there are several tiles
    i = np.arange(40).reshape(2, 20) if diag else np.arange(40)
    assert_right(kernel, i, i, diag)
    assert_right(kernel, i, i, diag, training=True)
    assert_right(kernel, i, np.where(i % 3, i, 41), diag)


def test_the_gradient_agrees_with_differences_of_the_definition():
    covariance, items = GPKernel(gk.Subsequence(2, decay=0.6), CODES).double(), X[:4]
    covariance(rows(items)).to_dense().sum().backward()
    sums = []
    for step in (1e-5, -2e-5):
        covariance.raw_decay.data += step
        sums.append(naive.gram(covariance.kernel, items, items).sum())
    assert covariance.raw_decay.grad.item() == pytest.approx((sums[0] - sums[1]) / 2e-5, rel=1e-6)


def test_a_kernel_without_parameters_serves_too():
    covariance = GPKernel(gk.Substring(2), CODES)
    assert not list(covariance.parameters())
    np.testing.assert_array_equal(covariance(rows()).to_dense(), gk.Substring(2).gram(X))


def test_the_backward_pass_needs_no_more_memory_for_more_parameters():
    items, peaks = distinct_words(520), []
    codes = TokenCodes(items)
    for lengths in (3, 12):
        kernel = gk.Subsequence(dict.fromkeys(range(1, lengths + 1), 1.0)).with_options(n_jobs=1)
        total = GPKernel(kernel, codes).double()(codes.encode(items).double()).to_dense().sum()
        total.backward(retain_graph=True)
        tracemalloc.start()
        total.backward()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0] and peaks[1] < 13 * 520**2 * 8 / 3


def test_a_derivative_by_the_inputs_is_an_error():
    covariance, x = GPKernel(PLAIN, CODES).double(), rows(X[:3]).requires_grad_()
    total = covariance(x).to_dense().sum()
    assert torch.autograd.grad(total, covariance.raw_decay, retain_graph=True)[0] != 0
    with pytest.raises(gk.UnsupportedError, match="no derivative by its inputs"):
        total.backward()


def test_values_past_float32_are_an_error():
    codes = TokenCodes(["a" * 100])
    with pytest.raises(OverflowError, match="use float64"):
        GPKernel(gk.Subsequence(50, decay=1, normalize=False), codes)(codes.encode(["a" * 100])).to_dense()


@both_dtypes
def test_an_exact_process_fits_and_predicts_by_the_formula(dtype):
    process, train, test = Process(X[:30], dtype), X[:30], X[30:]
    first, *_, last = process.fit(10)
    kernel = process.covariance.outputscale.item() * process.covariance.base_kernel.kernel
    assert last < first and last.dtype == dtype and abs(kernel.parameters["k1__decay"] - 0.6) > 0.01
    solved = np.linalg.solve(
        kernel.gram(train) + process.likelihood.noise.item() * np.eye(30), kernel.gram(train, test)
    )
    with torch.no_grad():
        predicted, tolerance = process(rows(test, dtype)), 1e-4 if dtype == torch.float32 else 1e-10
        np.testing.assert_allclose(predicted.mean, targets(train, dtype).numpy() @ solved, atol=tolerance)
        variance = kernel.diag(test) - (kernel.gram(train, test) * solved).sum(axis=0)
        np.testing.assert_allclose(predicted.variance, variance, atol=tolerance)


def test_a_fitted_process_survives_its_state_dict_and_pickling():
    process, loaded, test = Process(X[:20], torch.float64), Process(X[:20], torch.float64), rows(X[20:25])
    process.fit(3)
    loaded.load_state_dict(process.state_dict())
    for other in (loaded.eval(), pickle.loads(pickle.dumps(process)), copy.deepcopy(process)):
        assert other.covariance.base_kernel.kernel == process.covariance.base_kernel.kernel != PLAIN
        assert torch.equal(other(test).mean, process(test).mean)


@both_dtypes
@pytest.mark.filterwarnings("ignore:.*(unit cube|standardized|float32|double precision)")
def test_botorch_scores_each_candidate_once_and_without_derivatives(dtype, work):
    botorch = pytest.importorskip("botorch", reason="BoTorch is not installed")
    train, candidates = X[:20], X[20:]
    covariance, y = gpytorch.kernels.ScaleKernel(GPKernel(PLAIN, CODES)), targets(train, dtype)[:, None]
    model = botorch.models.SingleTaskGP(rows(train, dtype), y, covar_module=covariance)
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    botorch.fit.fit_gpytorch_mll(likelihood, optimizer_kwargs={"options": {"maxiter": 10}})
    assert "derivatives" in work
    improvement = botorch.acquisition.LogExpectedImprovement(model, y.max())
    scores = [improvement(row[None, None]).item() for row in rows(candidates, dtype)]
    work.clear()
    best, score = botorch.optim.optimize_acqf_discrete(improvement, 1, rows(candidates, dtype))
    assert CODES.decode(best) == [candidates[np.argmax(scores)]] and score.item() == pytest.approx(max(scores), 1e-2)
    assert "derivatives" not in work and sum(work) <= len(train) ** 2 + len(candidates) * (len(train) + 1)
    together = botorch.acquisition.qLogExpectedImprovement(model, y.max())
    chosen = CODES.decode(botorch.optim.optimize_acqf_discrete(together, 2, rows(candidates, dtype))[0])
    assert len(set(chosen) & set(candidates)) == 2
