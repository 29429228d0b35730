"""Data in every form gives the fit of a clean array and is left as it was; bad input is refused by name."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import proxfit
from helpers import make_problem
from proxfit import reference
from proxfit.penalties import L1, L2, ElasticNet

X, y = make_problem(24, 6, density=0.6)
X = np.abs(np.round(3 * X))  # every dtype holds these exactly
NAMES = list("abcdef")


def snapshot(data):
    """Everything that is stored, but for the caches that pandas fills."""
    if isinstance(data, pd.DataFrame | pd.api.extensions.ExtensionArray):
        return data.to_numpy().tolist()
    return pickle.dumps(data)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def messy(kind, index_type):
    """Each entry is stored as two halves, in falling order of index, beside an explicit zero."""

    def store(array):
        lines = array if kind is sparse.csr_array else array.T
        indices = [np.r_[np.flatnonzero(line)[::-1], 0, np.flatnonzero(line)] for line in lines]
        data = [np.r_[line[line != 0][::-1] / 2, 0, line[line != 0] / 2] for line in lines]
        starts = np.cumsum([0, *map(len, indices)])
        matrix = kind((np.concatenate(data), np.concatenate(indices), starts), shape=array.shape)
        matrix.indices, matrix.indptr = matrix.indices.astype(index_type), matrix.indptr.astype(index_type)
        return matrix

    return store


def csc_with(**changes):
    def store(array):
        matrix = sparse.csc_array(array)
        for part, change in changes.items():
            setattr(matrix, part, change(getattr(matrix, part)))
        return matrix

    return store


def strided(array):
    return array.repeat(2, axis=-1)[..., ::2]


FORMS = {
    "list": np.ndarray.tolist,
    "read-only": read_only,
    "unaligned": unaligned,
    "strided columns": strided,
    "strided rows": lambda a: a.repeat(3, axis=0)[::3],
    "Fortran slice": lambda a: np.asfortranarray(np.vstack([a, a]))[: len(a)],
    "reversed rows": lambda a: a[::-1].copy()[::-1],
    "reversed columns": lambda a: np.asfortranarray(a[:, ::-1])[:, ::-1],
    "record field": lambda a: np.array([(row, 0) for row in a], dtype=[("x", "f8", 6), ("pad", "i4")])["x"],
    "matrix": lambda a: a.view(np.matrix),
    "nothing masked": lambda a: np.ma.array(a, mask=False),
    **{kind: lambda a, kind=kind: a.astype(kind) for kind in ("f2", "f4", "g", ">f8", "i1", "i8", "u2", "O")},
    "pandas": pd.DataFrame,
    "pandas nullable": lambda a: pd.DataFrame(a).astype({0: "Int64", 1: "Float64", 2: "int8", 3: "UInt8"}),
    "pandas repeated names": lambda a: pd.DataFrame(a, columns=list("aabbcc")).astype("Float32"),
    "pandas sparse": lambda a: pd.DataFrame(a).astype(pd.SparseDtype(float, 0)),
    "pandas sparse ones": lambda a: pd.DataFrame(a).astype(pd.SparseDtype(float, 1)),
    "polars": pl.DataFrame,
    "polars mixed": lambda a: pl.DataFrame(a, schema=NAMES).cast({"a": pl.Int16, "b": pl.Float32}),
    **{
        f"{kind}_{style}": getattr(sparse, f"{kind}_{style}")
        for kind in ("csr", "csc", "coo", "lil", "dok", "dia", "bsr")
        for style in ("array", "matrix")
    },
    **{f"sparse {kind}": lambda a, kind=kind: sparse.csc_array(a.astype(kind)) for kind in ("f4", "i1")},
    **{
        f"messy {kind.__name__} {index}": messy(kind, index)
        for kind in (sparse.csr_array, sparse.csc_array)
        for index in ("i4", "i8")
    },
    "messy coo": lambda a: messy(sparse.csr_array, "i8")(a).tocoo(),
    "64-bit indices": csc_with(indices=np.int64, indptr=np.int64),
    "read-only sparse": csc_with(data=read_only, indices=read_only, indptr=read_only),
    "strided sparse": csc_with(data=strided, indices=strided),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_forms_of_x(form):
    stored = form(X)
    before = snapshot(stored)
    for target, loss, penalty in (y, "squared", L1(9)), (y, "squared", L2(9)), (y > 3, "logistic", L1(1)):
        options = {"loss": loss, "fit_intercept": True}
        expected = reference.solve(X, target, penalty, **options).coef
        tolerance = 1e-9 if loss == "squared" else 1e-5
        for library in proxfit, reference:
            coef = library.solve(stored, target, penalty, **options).coef
            assert (type(coef), coef.dtype) == (np.ndarray, np.float64)
            assert_allclose(coef, expected, atol=tolerance)
        assert_allclose(
            proxfit.path(stored, target, [2, 1], penalty=penalty, **options)[1].coef, expected, atol=tolerance
        )
    assert snapshot(stored) == before


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame, pl.DataFrame])
def test_boolean_x(form):
    assert_allclose(
        proxfit.lasso(form(X > 1), y, 1).coef, reference.lasso(1.0 * (X > 1), y, 1).coef, atol=1e-9
    )


def test_repeated_sparse_entries_add_as_scipy_adds_them():
    for value in np.True_, np.int8(100):
        stored = sparse.coo_array((np.full(3, value), ([0, 0, 1], [0, 0, 0])), shape=(2, 1))
        assert_allclose(
            proxfit.lasso(stored, [1, 2], 0.1).coef, reference.lasso(stored.toarray(), [1, 2], 0.1).coef
        )


@pytest.mark.parametrize(
    "view",
    [
        np.broadcast_to(X[0], X.shape),
        np.broadcast_to(X[:, :1], X.shape),
        np.lib.stride_tricks.sliding_window_view(y, 4),
    ],
    ids=["one row", "one column", "windows"],
)
def test_views_that_overlap_themselves(view):
    target = y[: len(view)] ** 2
    assert proxfit.lasso(view, target, 3).objective == pytest.approx(
        reference.lasso(view.copy(), target, 3).objective
    )


def test_memory_mapped_data(tmp_path):
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", y)
    mapped = [np.load(tmp_path / name, mmap_mode="r") for name in ("X.npy", "y.npy")]
    assert_allclose(proxfit.lasso(*mapped, 9).coef, reference.lasso(X, y, 9).coef, atol=1e-9)


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        read_only,
        strided,
        unaligned,
        np.int32,
        np.float32,
        pd.Series,
        pl.Series,
        lambda a: pd.array(a, "Int64"),
    ],
)
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_forms_of_vectors(form, loss, rng):
    vectors = {name: rng.integers(0, 2, 24) + 1.0 for name in ("y", "sample_weight", "offset")}
    vectors |= {name: rng.integers(1, 3, 6) + 0.0 for name in ("penalty_factor", "start")}
    given = {name: form(vector) for name, vector in vectors.items()}
    before = list(map(snapshot, given.values()))
    result = proxfit.solve(X, penalty=L1(1), loss=loss, **given)
    assert_allclose(result.coef, reference.solve(X, penalty=L1(1), loss=loss, **vectors).coef, atol=1e-5)
    assert list(map(snapshot, given.values())) == before


@pytest.mark.parametrize(
    "form", [np.array, list, pd.Series, pl.Series, lambda a: pd.Series(a, dtype="category")]
)
@pytest.mark.parametrize(
    "labels", [(-1, 1), (False, True), ("ham", "spam"), (0.5, 7.0), ("a", "b", "c")], ids=str
)
def test_labels_count_in_sorted_order(labels, form):
    loss = "logistic" if len(labels) == 2 else "multinomial"
    numbers = make_problem(24, 6, loss=loss)[1]
    result = proxfit.solve(X, form(np.array(labels)[numbers].tolist()), L2(1), loss=loss)
    assert_allclose(result.coef, reference.solve(X, numbers, L2(1), loss=loss).coef, atol=1e-5)


def spoiled(array, value, place=-1):
    array = array.astype(
        np.result_type(array, type(value)) if np.isreal(value) and value is not None else object
    )
    array.flat[place] = value
    return array


def out_of_range(kind, part, value):
    matrix = kind(X)
    getattr(matrix, part)[-1] = value
    return matrix


BAD = [
    ({"X": np.ma.masked_equal(X, 0)}, "X has masked"),
    ({"X": X + 1j}, "X holds complex"),
    ({"X": sparse.csr_array(X + 1j)}, "X holds complex"),
    ({"X": X.astype(str)}, "X holds text"),
    ({"X": spoiled(X, None)}, "5 of X contains NaN"),
    ({"X": X.astype("datetime64[D]")}, "X holds values of type datetime"),
    ({"X": [[1, 2], [3]]}, "X must be a rectangular"),
    ({"X": None}, "X must be"),
    ({"X": X[0]}, "X must be a 2D"),
    ({"X": X[None]}, "X must be a 2D"),
    ({"X": X[:0], "y": []}, "X is empty"),
    ({"X": X[:, :0]}, "X is empty"),
    ({"X": sparse.csr_array((24, 0))}, "X is empty"),
    ({"X": X * 1e200}, "X contains values too large"),
    ({"X": pd.DataFrame(X).assign(town="x")}, "'town' of X holds text"),
    ({"X": pd.DataFrame(X).assign(age=pd.array([None] + [1] * 23))}, "'age' of X contains NaN"),
    ({"X": pd.DataFrame(X).assign(day=pd.Timestamp(0))}, "'day' of X"),
    ({"X": pl.DataFrame(X).with_columns(town=pl.lit("x"))}, "'town' of X holds text"),
    ({"X": pl.DataFrame({"age": [None] + [1] * 23})}, "'age' of X contains NaN"),
    ({"X": out_of_range(sparse.csr_array, "indices", 6)}, "X has sparse indices out of range"),
    ({"X": out_of_range(sparse.csc_array, "indices", -1)}, "X has sparse indices out of range"),
    ({"X": out_of_range(sparse.coo_array, "row", 24)}, "X has sparse indices out of range"),
    ({"X": out_of_range(sparse.csc_array, "indptr", 999)}, "X is a malformed"),
    ({"y": y[1:]}, "X and y have inconsistent"),
    ({"y": spoiled(y, np.nan)}, "y contains NaN"),
    ({"y": spoiled(y, np.inf)}, "y contains infinity"),
    ({"y": y * 1e200}, "y contains values too large"),
    ({"y": y + 1j}, "y holds complex"),
    ({"y": ["a"] * 24}, "y holds text"),
    ({"y": np.ma.masked_less(y, 3)}, "y has masked"),
    ({"y": None}, "y must be"),
    ({"y": 3.0}, "y must be"),
    ({"y": np.ones(24), "loss": "logistic"}, "only one class"),
    ({"y": np.arange(24) % 3, "loss": "logistic"}, "two classes"),
    ({"y": spoiled(y > 3, np.nan), "loss": "logistic"}, "y contains NaN"),
    ({"y": ["a", None] * 12, "loss": "logistic"}, "y has missing"),
    ({"y": pd.array([True, None] * 12), "loss": "logistic"}, "y (has missing|has masked|contains NaN)"),
    ({"y": ["a", "b", np.nan] * 8, "loss": "multinomial"}, "y (has missing|has masked|contains NaN)"),
    ({"y": y > 3, "loss": "logistic", "sample_weight": y > 3}, "class False"),
    ({"sample_weight": -np.ones(24)}, "sample_weight must not be negative"),
    ({"sample_weight": np.zeros(24)}, "sample_weight has all zero"),
    ({"sample_weight": np.ones(23)}, "sample_weight"),
    ({"sample_weight": np.ones((24, 2))}, "sample_weight"),
    ({"sample_weight": spoiled(np.ones(24), np.nan)}, "sample_weight contains NaN"),
    ({"offset": np.ones(23)}, "offset"),
    ({"offset": np.ones((24, 2))}, "offset"),
    ({"offset": spoiled(y, np.inf)}, "offset contains infinity"),
    ({"penalty_factor": -1}, "penalty_factor must not be negative"),
    ({"penalty_factor": [1, 2]}, "penalty_factor needs a value"),
    ({"penalty_factor": np.nan}, "penalty_factor contains NaN"),
    ({"penalty_factor": {"z": 1}}, "penalty_factor names the column 'z'"),
    ({"penalty_factor": {6: 1}}, "penalty_factor names the column 6"),
    ({"penalty_factor": {0: [1, 2]}}, "penalty_factor"),
    ({"penalty_factor": np.inf, "bounds": (1, 2)}, "penalty_factor excludes"),
    ({"bounds": (1, 0)}, "bounds leave no value"),
    ({"bounds": 1}, "bounds must be a pair"),
    ({"bounds": (np.nan, 1)}, "bounds contains NaN"),
    ({"penalty": 1.0}, "penalty must"),
    ({"loss": "hinge"}, "loss must be one of"),
    ({"solver": "saga"}, "solver must be one of"),
    ({"solver": "cholesky"}, "solver='cholesky' needs"),
    ({"solver": "gd"}, "solver='gd' needs"),
    ({"step": 0.1}, "step applies"),
    ({"step": 0, "solver": "pgd"}, "step must be"),
    ({"step": "armijo", "solver": "pgd"}, "step must be"),
    ({"tol": -1}, "tol must"),
    ({"tol": np.nan}, "tol must"),
    ({"max_iter": -1}, "max_iter must"),
    ({"max_iter": 1.5}, "max_iter must"),
    ({"start": np.ones(5)}, "start must have the shape"),
    ({"start": np.full(6, np.nan)}, "start contains NaN"),
    ({"n_jobs": 0}, "n_jobs must"),
    ({"fit_intercept": "no"}, "fit_intercept must"),
    ({"standardize": "no"}, "standardize must"),
    ({"alpha": 1}, "alpha"),
]


@pytest.mark.parametrize(("change", "message"), BAD, ids=[message for _, message in BAD])
@pytest.mark.parametrize(
    "function", [proxfit.solve, proxfit.path, reference.solve], ids=["solve", "path", "reference"]
)
def test_bad_input_is_refused_by_name(function, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        function(**{"X": X, "y": y, "penalty": L1(1)} | change)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("shape", [(24, 6), (9001, 13), (9, 3001)], ids=str)
def test_every_method_finds_one_bad_value(value, cause, shape, layout):
    X, y = make_problem(*shape)
    stored = layout(spoiled(X, value))
    for options in (
        {},
        {"fit_intercept": True, "standardize": True},
        {"penalty": L1(1e30)},
        {"penalty": L2(1)},
        {"penalty": L2(1), "solver": "cg"},
        {"solver": "pgd"},
        {"max_iter": 0},
        {"y": 0 * y},
        {"y": y > np.median(y), "loss": "logistic"},
        {"sample_weight": np.arange(len(y)) < len(y) - 1},
        {"penalty_factor": {shape[1] - 1: np.inf}},
    ):
        for function in proxfit.solve, proxfit.path:
            with pytest.raises(ValueError, match=f"Column {shape[1] - 1} of X contains {cause}"):
                function(**{"X": stored, "y": y, "penalty": L1(1)} | options)


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf, "1", None, [1, 2], 1j], ids=repr)
def test_bad_penalty_weights(weight):
    for function in proxfit.lasso, proxfit.ridge:
        with pytest.raises((ValueError, TypeError), match="lam must be"):
            function(X, y, weight)
    with pytest.raises((ValueError, TypeError), match="l2 must be"):
        ElasticNet(1, weight)
