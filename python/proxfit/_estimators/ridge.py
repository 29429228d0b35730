"""Ridge regression at given alphas."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from proxfit._engine.grid import check_grid
from proxfit._engine.problem import Problem
from proxfit._engine.scales import RIDGE
from proxfit._estimators.docs import documented
from proxfit._estimators.single import SingleFit
from proxfit._fits import Fits, join_fits
from proxfit._inputs.scalars import check_choice, check_number
from proxfit._solvers import SOLVERS

_FOREIGN_SOLVERS = ("svd", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


def solve_ridge(problem: Problem, alpha: Any, dfs: dict[float, float]) -> Fits:
    """Fit one alpha, or one for each target. Targets with the same alpha share a factorization.

    `dfs` holds the degrees of freedom that are known, by alpha.
    """
    if np.ndim(alpha) == 0:
        return problem.solve(RIDGE, value := check_number(alpha, "alpha"), dfs.get(value))
    data, alphas = problem.data, check_grid(np.ravel(alpha), "alpha", "a number")
    if len(alphas) not in (1, n_targets := data.n_targets):
        raise ValueError(
            f"alpha needs one value, or one for each of the {n_targets} targets, not {len(alphas)}."
        )
    values, group = np.unique(alphas, return_inverse=True)
    if len(values) == 1:
        return problem.solve(RIDGE, values[0], dfs.get(values[0]))
    parts = [
        problem._replace(data=data.local().of_targets(group == g)).solve(RIDGE, value, dfs.get(value))
        for g, value in enumerate(values)
    ]
    return join_fits(parts, np.argsort(np.argsort(group, kind="stable")))


@documented
@dataclass(eq=False, repr=False)
class Ridge(SingleFit):
    """Minimize Σᵢ wᵢ (yᵢ − xᵢᵀθ − b)² + alpha ‖θ‖₂².

    Parameters
    ----------
    alpha : float or array of shape (n_targets,)
        Zero gives the least-squares solution of least norm.
    solver : {"auto", "cholesky", "cg", "gd", "cd", "pgd", "fista"}
        As for `proxfit.solve`. scikit-learn's other names mean "auto".
    positive : bool
        Whether to keep every coefficient at 0 or above.
    copy_X, random_state
        Accepted for scikit-learn's sake, without effect.
    <shared parameters>

    Attributes
    ----------
    <shared attributes>
    """

    __module__ = "proxfit"

    alpha: Any = 1.0
    _: KW_ONLY
    solver: str = "auto"
    positive: bool = False
    copy_X: bool = True
    random_state: Any = None

    def _solver(self) -> str:
        return "auto" if self.solver in _FOREIGN_SOLVERS else check_choice(self.solver, "solver", SOLVERS)

    def _fit(self, problem: Problem) -> None:
        self._keep(problem, solve_ridge(problem, self.alpha, {}), RIDGE.divisor(problem.data.total_weight))
        self.n_iter_ = np.array(self.n_iter_, np.int32, ndmin=1)
