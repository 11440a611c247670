"""Refit the modes of a proposal to a sample of the whole posterior."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ..approximation.density import combine_modes, compute_mode_responsibilities
from ..approximation.selection import ModeFit, WeightedSample, refit_mode

MIN_FIT_ESS = 4  # with less, a mode keeps its fit
NEIGHBOR_COUNT, MAX_NODES = 8, 1500  # heuristic; the search for neighbors costs the square of these
MAX_OVERLAP = 0.05  # of two modes that count as separate; that of Gaussians about 3.5 sds apart


def refit_modes(
    modes: list[ModeFit],
    weights: np.ndarray,
    sample: WeightedSample,
    link: np.ndarray,
    family: int,
    rng: np.random.Generator,
    can_merge: bool = True,
) -> tuple[list[ModeFit], np.ndarray]:
    """One step of stochastic expectation-maximization. Returns the new modes and their weights."""
    q = combine_modes([mode.approximation for mode in modes], weights)
    responsibilities = compute_mode_responsibilities(q, sample.points)
    # A heavy tail of one mode's fit claims stray points of another, and would grow to include them.
    cluster = _find_clusters(sample.points, modes)
    main_cluster = np.array(
        [np.bincount(cluster, column).argmax() for column in responsibilities.T]
    )
    is_allowed = (cluster[:, None] == main_cluster) | ~np.isin(cluster, main_cluster)[:, None]
    cumulative = np.cumsum((responsibilities + 1e-300) * is_allowed, axis=1)
    labels = (cumulative > cumulative[:, -1:] * rng.random((len(cumulative), 1))).argmax(axis=1)

    def refit(mode: ModeFit, members: np.ndarray) -> tuple[ModeFit, WeightedSample]:
        is_member = np.isin(labels, members)
        # Where q was thin, resampling has made many copies of a few points.
        copies = np.unique(sample.points[is_member, 0], return_counts=True)[1]
        ess = min(sample.ess * is_member.mean(), copies.sum() ** 2 / (copies @ copies or 1))
        subset = WeightedSample(sample.points[is_member], float(ess))
        return refit_mode(mode, subset, link, family) if ess > MIN_FIT_ESS else mode, subset

    new_modes, new_weights, counts = [], [], np.bincount(labels, minlength=len(modes)) + 1.0
    groups = group_overlapping_modes(modes, weights, sample.points)
    for members in (
        group[main_cluster[group] == h] for group in groups for h in np.unique(main_cluster[group])
    ):
        parts, part_weights = [refit(modes[m], np.array(m))[0] for m in members], counts[members]
        if can_merge and len(members) > 1:  # perhaps they are parts of one ridge
            merged, subset = refit(modes[members[part_weights.argmax()]], members)
            separate = combine_modes([part.approximation for part in parts], part_weights)
            if subset.score(*merged[1:]) > subset.score(separate, sum(p.parameters for p in parts)):
                parts, part_weights = [merged], part_weights.sum(keepdims=True)
        new_modes += parts
        new_weights += list(part_weights)
    return new_modes, np.array(new_weights) / counts.sum()


def _find_clusters(points: np.ndarray, modes: list[ModeFit]) -> np.ndarray:
    """Label each point by its connected component, in the graph of nearest neighbors."""
    if len(modes) == 1:
        return np.zeros(len(points), int)
    scales = np.median([np.linalg.norm(mode.gaussian.axes, axis=1) for mode in modes], axis=0)
    nodes = np.unique(points, axis=0) / scales
    tree = KDTree(nodes := nodes[:: 1 + len(nodes) // MAX_NODES])
    neighbors = tree.query(nodes, 1 + np.arange(min(NEIGHBOR_COUNT, len(nodes))))[1]
    edges = np.indices(neighbors.shape)[0].ravel(), neighbors.ravel()
    graph = sparse.csr_array((np.ones(neighbors.size), edges), shape=(len(nodes),) * 2)
    return connected_components(graph, directed=False)[1][tree.query(points / scales)[1]]


def group_overlapping_modes(
    modes: list[ModeFit], weights: np.ndarray, points: np.ndarray
) -> list[np.ndarray]:
    """The indices of the modes, in groups that are connected by the points that they share."""
    if len(modes) == 1:
        return [np.zeros(1, int)]
    q = combine_modes([mode.approximation for mode in modes], weights)
    responsibilities = compute_mode_responsibilities(q, points, with_defensive=False)
    totals = responsibilities.sum(axis=0)
    overlap = responsibilities.T @ responsibilities / (np.minimum.outer(totals, totals) + 1)
    count, labels = connected_components(overlap > MAX_OVERLAP, directed=False)
    return [np.flatnonzero(labels == label) for label in range(count)]
