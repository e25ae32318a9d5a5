"""svspark.fit matches by position, and refuses pandas indexes that say otherwise."""

import numpy as np
import pandas as pd
import pytest

import svspark

RNG = np.random.default_rng(0)
G = RNG.binomial(2, 0.3, (2, 60))
(Y, X) = RNG.normal(size=(2, 60))
IDS = [f"s{i}" for i in range(60)]
EVEN = range(0, 120, 2)


@pytest.mark.parametrize(
    "arguments",
    [
        (G, pd.Series(Y, IDS), pd.Series(X, IDS[::-1])),
        (G, pd.Series(Y), pd.DataFrame({"x": X}).sort_values("x")),
        (G, pd.Series(Y, EVEN), pd.Series(X, range(0, 180, 3))),
        (G, Y, {"a": pd.Series(X, IDS), "b": pd.Series(X**2, IDS[::-1])}),
        (pd.DataFrame(G, columns=IDS), pd.Series(Y, IDS).sort_index()),
        (pd.DataFrame(G, columns=list(map(str, EVEN))), pd.Series(Y, EVEN[::-1])),
        (pd.Series(G[0], IDS), pd.Series(Y, IDS[::-1])),
    ],
)
def test_indexes_that_disagree_are_refused(arguments):
    with pytest.raises(svspark.InputError, match=r"indexes of the .* different orders"):
        svspark.fit(*arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        (pd.DataFrame(G, columns=IDS), pd.Series(Y, IDS), pd.Series(X, IDS)),
        (pd.DataFrame(G, columns=IDS), pd.Series(Y), pd.Series(X, EVEN)),
        (pd.DataFrame(G), pd.Series(Y, EVEN), X),
        (G, pd.Series(Y, IDS[::-1]), {"x": pd.Series(X, IDS[::-1]), "same": pd.Series(X)}),
    ],
)
def test_equal_or_default_indexes_match_by_position(arguments):
    assert svspark.fit(*arguments).beta.tolist() == pytest.approx(svspark.fit(G, Y, X).beta.tolist())
