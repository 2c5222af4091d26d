"""The independence tests and IAMB, straight from their definitions, in float64."""

import numpy as np
from scipy.stats import chi2, hypergeom


def g_test(a, b, given, test):
    """(G, df, log p)."""
    strata = np.unique(given, axis=0, return_inverse=True)[1] if given.size else np.zeros(len(a))
    g = adjusted = permuted = 0.0
    for z in np.unique(strata):
        az, bz = a[strata == z], b[strata == z]
        n = len(az)
        adjusted += (len(set(az)) - 1) * (len(set(bz)) - 1)
        for i in set(az):
            for j in set(bz):
                n_a, n_b, n_ab = (az == i).sum(), (bz == j).sum(), ((az == i) & (bz == j)).sum()
                g += 2 * n_ab * np.log(n_ab * n / (n_a * n_b)) if n_ab else 0
                if test == "sp-mi":
                    k = np.arange(1, min(n_a, n_b) + 1)
                    mass = np.exp(hypergeom.logpmf(k, n, n_a, n_b))
                    permuted += 2 * np.sum(mass * k * np.log(k * n / (n_a * n_b)))
    r_a, r_b = len(set(a)), len(set(b))
    possible = np.prod([float(len(set(column))) for column in given.T])
    df = {"mi": (r_a - 1) * (r_b - 1) * possible, "mi-adf": adjusted, "sp-mi": permuted}[test]
    if test == "mi-adf" and len(a) < 5 * r_a * r_b * possible:
        g = 0.0
    return g, df, chi2.logsf(g, df) if df > 1e-12 else 0.0


def iamb(x, label, alpha, test):
    members = []
    while rest := [j for j in range(x.shape[1]) if j not in members]:
        log_p = [g_test(label, x[:, j], x[:, members], test)[2] for j in rest]
        if min(log_p) > np.log(alpha):
            break
        members.append(rest[int(np.argmin(log_p))])
    for member in members[:-1]:
        others = [j for j in members if j != member]
        if g_test(label, x[:, member], x[:, others], test)[2] > np.log(alpha):
            members = others
    return sorted(members)
