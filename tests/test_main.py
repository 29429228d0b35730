"""``python -m proxfit``"""

import re
import runpy
from dataclasses import replace

import pytest
from sklearn.datasets import load_diabetes

import proxfit
from helpers import optimum


def test_it_prints_a_correct_fit_and_its_checks(capsys):
    runpy.run_module("proxfit", run_name="__main__")
    output, data = capsys.readouterr().out, load_diabetes()
    _, coef, intercept = optimum(data.data, data.target, l1=100, fit_intercept=True)
    for name, value in zip(["intercept", *data.feature_names], [intercept, *coef], strict=True):
        assert float(re.search(rf"^  {name} +(\S+)$", output, re.MULTILINE)[1]) == pytest.approx(
            value, abs=2e-3
        )
    assert f"instruction set {proxfit.build_info()['isa']}" in output
    assert "Certificate: duality gap" in output
    assert len(re.findall(r"ms +[\d.]+x$", output, re.MULTILINE)) == 3


def test_it_fails_if_the_core_is_wrong(monkeypatch):
    lasso = proxfit.lasso

    def wrong(*arguments, **options):
        fit = lasso(*arguments, **options)
        return replace(fit, coef=1.001 * fit.coef)

    monkeypatch.setattr(proxfit, "lasso", wrong)
    with pytest.raises(SystemExit, match="disagree"):
        runpy.run_module("proxfit", run_name="__main__")
