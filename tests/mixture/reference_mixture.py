"""Generated rows, and a reference implementation of EM for each model. It shares no code with bgmix."""

import numpy as np

MODELS = ["EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"]


def generate_clusters(size=300, columns=3, count=3, seed=0, separation=4.0):
    """Rows from Gaussians of differing shapes, and each row's component."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(count, size, p=np.arange(2, count + 2) / np.arange(2, count + 2).sum())
    factors = np.eye(columns) + 0.4 * rng.normal(size=(count, columns, columns))
    means = separation * rng.normal(size=(count, columns))
    return means[labels] + np.einsum("nij,nj->ni", factors[labels], rng.normal(size=(size, columns))), labels


def compute_log_densities(points, weights, means, covariances):
    """Rows × components: ln(weight × density)."""
    columns = []
    for weight, mean, covariance in zip(weights, means, covariances, strict=True):
        squares = np.einsum("ni,ij,nj->n", points - mean, np.linalg.inv(covariance), points - mean)
        columns.append(np.log(weight) - (squares + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2)
    return np.column_stack(columns)


def compute_responsibilities(log_densities):
    return np.exp(log_densities - np.logaddexp.reduce(log_densities, axis=1, keepdims=True))


def run_m_step(points, z, model):
    counts = z.sum(axis=0)
    means = z.T @ points / counts[:, None]
    scatters = np.array([(z[:, k] * (points - mean).T) @ (points - mean) for k, mean in enumerate(means)])
    return counts / len(points), means, _estimate_covariances(model, scatters, counts)


def _compute_volumes(matrices):
    return np.linalg.det(matrices)[..., None, None] ** (1 / matrices.shape[-1])


def _constrain_scatters(volume_and_shape, scatters, counts):
    """Celeux and Govaert's updates, for full matrices or for diagonal ones."""
    counts, columns = counts[:, None, None], scatters.shape[-1]
    if volume_and_shape == "EE":
        return np.array([scatters.sum(axis=0) / counts.sum()] * len(counts))
    if volume_and_shape == "VV":
        return scatters / counts
    if volume_and_shape == "EV":
        return scatters / _compute_volumes(scatters) * _compute_volumes(scatters).sum() / counts.sum()
    volumes = np.ones_like(counts)
    for _ in range(100):
        shape = (scatters / volumes).sum(axis=0)
        shape /= _compute_volumes(shape)
        volumes = np.trace(scatters @ np.linalg.inv(shape), axis1=1, axis2=2)[:, None, None] / (counts * columns)
    return volumes * shape


def _estimate_covariances(model, scatters, counts):
    identity = np.eye(scatters.shape[-1])
    if model[1] == "I":
        spheres = np.trace(scatters, axis1=1, axis2=2)[:, None, None] * identity / len(identity)
        return _constrain_scatters(model[0] * 2, spheres, counts)
    if model[2] == "I":
        return _constrain_scatters(model[:2], scatters * identity, counts)
    if model[1] == model[2]:
        return _constrain_scatters(model[:2], scatters, counts)
    values, vectors = np.linalg.eigh(scatters)
    if model[2] == "V":
        return vectors @ _constrain_scatters(model[:2], values[:, None] * identity, counts) @ vectors.mT
    axes = np.linalg.eigh(scatters.sum(axis=0))[1]
    for _ in range(1500):  # Browne and McNicholas's majorization-minimization
        variances = _constrain_scatters(model[:2], axes.T @ scatters @ axes * identity, counts)
        gradient = ((values[:, -1, None, None] * identity - scatters) @ axes @ np.linalg.inv(variances)).sum(axis=0)
        left, _, right = np.linalg.svd(gradient)
        axes = left @ right
    return axes @ variances @ axes.T
