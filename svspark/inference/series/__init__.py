"""Taylor series in the linear predictors, and polynomials in the genetic effects."""
