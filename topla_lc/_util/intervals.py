"""95% confidence intervals."""

Z_95 = 1.959964


def wilson_interval(right: int, rows: int) -> tuple[float, float]:
    from scipy.stats import binomtest

    low, high = binomtest(right, rows).proportion_ci(method="wilson")
    return float(low), float(high)
