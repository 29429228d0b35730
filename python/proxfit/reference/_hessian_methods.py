"""Methods that minimize a quadratic model, gᵀδ + ‖Aδ‖² / 2 + penalty(θ + δ). Each yields its iterates."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy import linalg

from proxfit._types import Array
from proxfit.reference._penalty import ElasticNetTerms
from proxfit.reference._problem import Smooth


def sweeps(A: Array, gradient: Array, penalty: ElasticNetTerms, coef: Array) -> Iterator[Array]:
    """Coordinate descent: minimizes the model in each coefficient in turn."""
    columns, curvatures = list(A.T), np.einsum("ij,ij->j", A, A)
    image = np.zeros(len(A))  # Aδ
    while True:
        coef = coef.copy()
        for j, (column, curvature) in enumerate(zip(columns, curvatures, strict=True)):
            if curvature > 0:
                new = penalty.prox_at(j, coef[j] - (gradient[j] + column @ image) / curvature, 1 / curvature)
            else:
                new = penalty.prox_at(j, 0.0, 1.0)
            if new != coef[j]:
                image += (new - coef[j]) * column
                coef[j] = new
        yield coef


def coordinate_descent(smooth: Smooth, penalty: ElasticNetTerms, coef: Array) -> Iterator[Array]:
    """Plain sweeps over all columns, for the squared loss, which equals its model."""
    point = smooth.at(coef)
    return sweeps(smooth.root(point, np.arange(len(coef))), smooth.gradient(point), penalty, coef)


def finish(A: Array, gradient: Array, penalty: ElasticNetTerms, coef: Array) -> Array:
    """Minimize the model exactly on the active set, dropping each coefficient that reaches a kink."""
    start, hessian = coef, A.T @ A
    while True:
        left, right = penalty.subdifferential(coef)
        active = (left == right) & (hessian.diagonal() > 0)
        system = hessian[np.ix_(active, active)] + np.diag(2 * penalty.l2[active])
        system += 1e-13 * np.diag(system.diagonal())  # dependent columns leave it singular
        move = np.zeros_like(coef)
        move[active] = -np.linalg.solve(system, (gradient + hessian @ (coef - start) + left)[active])
        low, high = penalty.smooth_piece(coef)
        ends = np.where(move > 0, high, low)
        room = np.divide(ends - coef, move, out=np.full_like(coef, np.inf), where=move != 0)
        if room.min() >= 1:
            return np.asarray(np.clip(coef + move, low, high))
        coef = np.where(room == room.min(), ends, np.clip(coef + room.min() * move, low, high))


def newton(smooth: Smooth, penalty: ElasticNetTerms, coef: Array) -> Iterator[Array]:
    """Proximal Newton steps on a working set: the non-zero coefficients, and those that most want to move."""
    while True:
        point = smooth.at(coef)
        gradient = smooth.gradient(point)
        violation = np.abs(np.clip(-gradient, *penalty.subdifferential(coef)) + gradient)
        size = 2 * np.count_nonzero(coef) + 10
        working = np.sort(np.argsort(np.where(coef != 0, -np.inf, -violation))[:size])
        A, part, slope = smooth.root(point, working), penalty[working], gradient[working]
        *_, swept = islice(sweeps(A, slope, part, coef[working]), 3)
        trial = coef.copy()
        trial[working] = finish(A, slope + A.T @ (A @ (swept - coef[working])), part, swept)
        ceiling = (point.value + penalty.value(coef)) * (1 + 1e-13)
        for _ in range(60):
            if smooth.at(trial).value + penalty.value(trial) <= ceiling:
                break
            trial = (coef + trial) / 2
        else:
            return
        if np.array_equal(trial, coef):
            return
        coef = trial
        yield coef


def direct_ridge(smooth: Smooth, penalty: ElasticNetTerms) -> tuple[Array, str]:
    """Minimize ‖Aθ − t‖² + Σ l2ⱼ θⱼ², by Cholesky on the smaller Gram matrix or else by the SVD."""
    zero = smooth.loss.at(np.zeros(len(smooth.loss.y)))
    A = smooth.root(zero, np.arange(smooth.size)) / np.sqrt(2)
    target = np.sqrt(smooth.loss.weights) * (smooth.loss.y - zero.intercept)
    # With B = A / √l2, the condition number of BᵀB + I is at most 1 + ‖B‖².
    units = np.sqrt(penalty.l2) if penalty.l2.all() else np.ones(smooth.size)
    B = A / units
    if not penalty.l2.all():
        coef = _least_norm(A, target)
        return coef + _least_norm(A, target - A @ coef), "svd"  # one refinement
    if np.einsum("ij,ij", B, B) > 1e9:
        U, values, Vt = linalg.svd(B, full_matrices=False)
        values *= values > 1e-15 * values[0]
        return Vt.T @ (values / (values**2 + 1) * (U.T @ target)) / units, "svd"
    tall = len(B) >= B.shape[1]
    factor = linalg.cho_factor((B.T @ B if tall else B @ B.T) + np.eye(min(B.shape)))
    solution = linalg.cho_solve(factor, B.T @ target) if tall else B.T @ linalg.cho_solve(factor, target)
    return solution / units, "cholesky"


def _least_norm(A: Array, target: Array) -> Array:
    # The rank is decided on columns of one length, so that their units do not matter.
    norms = np.linalg.norm(A, axis=0)
    norms[norms == 0] = 1
    U, values, Vt = linalg.svd(A / norms, full_matrices=False)
    rank = np.count_nonzero(values > 1e-13 * values[0])
    coef: Array = Vt[:rank].T @ (U[:, :rank].T @ target / values[:rank]) / norms
    if rank < len(coef):
        row_space = np.linalg.qr((Vt[:rank] * norms).T)[0]
        coef = row_space @ (row_space.T @ coef)
    return coef
