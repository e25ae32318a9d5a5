"""Link functions: the distribution of the latent noise whose threshold gives a discrete outcome."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import special

from svspark.inference.series import taylor
from svspark.inference.series.taylor import Series


class Link(ABC):
    unit: str  # of an effect
    scale: float  # of an effect, relative to probit
    limit: float  # a shift that takes any probability to 0 or 1

    @abstractmethod
    def cdf(self, x: Series) -> Series:
        """Return the noise's distribution function at `x`."""

    @abstractmethod
    def log_cdf(self, x: Series) -> Series:
        """Return the log of the distribution function at `x`."""

    @abstractmethod
    def quantile(self, p: Any) -> Any:
        """Return the inverse of the distribution function at `p`."""

    @abstractmethod
    def compute_marginal_cdf(self, x: Series, sd: Series) -> Series:
        """Return E[cdf(`x` + `sd` · Z)] for a standard normal Z."""


class Probit(Link):
    unit = "probit (SD of the latent liability)"
    scale = 1.0
    limit = 12.0

    def cdf(self, x: Series) -> Series:
        return taylor.ndtr(x)

    def log_cdf(self, x: Series) -> Series:
        return taylor.log_ndtr(x)

    def quantile(self, p: Any) -> Any:
        return special.ndtri(p)

    def compute_marginal_cdf(self, x: Series, sd: Series) -> Series:
        return taylor.ndtr(x * taylor.power(1.0 + sd * sd, -0.5))


class Logit(Link):
    unit = "log odds"
    scale = 1.7
    limit = 24.0
    _NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(16)

    def cdf(self, x: Series) -> Series:
        return taylor.expit(x)

    def log_cdf(self, x: Series) -> Series:
        return taylor.log_expit(x)

    def quantile(self, p: Any) -> Any:
        return special.logit(p)

    def compute_marginal_cdf(self, x: Series, sd: Series) -> Series:
        weights = self._WEIGHTS / self._WEIGHTS.sum()
        terms = [taylor.expit(x + sd * node) * weight for node, weight in zip(self._NODES, weights)]
        return sum(terms[1:], terms[0])


LINKS: dict[str, Link] = {"probit": Probit(), "logit": Logit()}
