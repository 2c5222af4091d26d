"""The SLEM paper, transcribed step by step in float64 NumPy."""

import numpy as np
from scipy.spatial.distance import cdist, pdist


def paper_kernel(train):
    sigma = pdist(train).std()
    return lambda a, b: (a @ b.T + np.exp(-cdist(a, b, "sqeuclidean") / (2 * sigma**2))) / 2


def linear_solve(x, targets, lam):
    """The bordered system for W and b, where lam is the paper's lambda-tilde."""
    m, d = x.shape
    ones = np.ones((m, 1))
    system = np.block([[np.eye(d) + lam * x.T @ x, lam * x.T @ ones], [ones.T @ x, m]])
    solution = np.linalg.solve(system, np.vstack([lam * x.T @ targets, ones.T @ targets]))
    w, b = solution[:-1], solution[-1]
    return (lambda new: new @ w + b), np.sum(w**2)


def kernel_solve(x, targets, lam):
    """The bordered system for Theta and b."""
    kernel, m = paper_kernel(x), len(x)
    gram, ones = kernel(x, x), np.ones((m, 1))
    system = np.block([[np.eye(m) + lam * gram, lam * ones], [ones.T @ gram, m]])
    solution = np.linalg.solve(system, np.vstack([lam * targets, ones.T @ targets]))
    theta, b = solution[:-1], solution[-1]
    return (lambda new: kernel(new, x) @ theta + b), np.trace(theta.T @ gram @ theta)


def apg(a, h, v, gamma2, steps=6000):
    """Algorithm 1, on each row of h and v."""
    lipschitz = np.linalg.norm(2 * a.T @ a)
    previous, current, r_previous, r = v, v, 1.0, 1.0
    for _ in range(steps):
        zeta = current + (r_previous - 1) / r * (current - previous)
        nu = zeta - 2 * (zeta @ a.T - h) @ a / lipschitz
        mu = gamma2 / lipschitz
        previous, current = (
            current,
            np.where(nu - v > mu, nu - mu, np.where(nu - v < -mu, nu + mu, v)),
        )
        r_previous, r = r, (1 + np.sqrt(1 + 4 * r**2)) / 2
    return current


def train(solve, x, v, a, lam, gamma1, gamma2, rounds):
    """The alternation. Returns h and the objective after each solve."""
    z, v_hat, history = v @ a.T, v, []
    for _ in range(rounds):
        h, norm = solve(x, (z + gamma1 * v_hat @ a.T) / (1 + gamma1), 2 * lam * (1 + gamma1))
        recovery = np.sum((h(x) - v_hat @ a.T) ** 2) + gamma2 * np.abs(v_hat - v).sum()
        history.append(norm / 2 + lam * (np.sum((h(x) - z) ** 2) + gamma1 * recovery))
        v_hat = apg(a, h(x), v, gamma2)
    return h, history


def lomp(a, z, sizes):
    """Algorithm 2. Returns each group's joint class."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    residual, chosen, remaining = z, [], a.copy()
    for _ in sizes:
        chosen.append(int(np.argmax(np.abs(residual @ remaining))))
        picked = a[:, chosen]
        residual = z - picked @ np.linalg.inv(picked.T @ picked) @ picked.T @ z
        remaining[:, group == group[chosen[-1]]] = 0
    return np.sort(chosen) - (np.cumsum(sizes) - sizes)


def one_hot(y, classes, groups):
    parts = []
    for group in groups:
        shape = [classes[j] for j in group]
        parts.append(np.eye(np.prod(shape))[np.ravel_multi_index(y[:, group].T, shape)])
    return np.hstack(parts)
