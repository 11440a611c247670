"""Decide whether discrete elements that never moved are stuck or certain, by an ejection chain."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

MIN_LOG_ODDS = np.log(0.01)  # a less probable value hardly affects a posterior summary
PENALTY = -1e9  # replaces a log density of -inf, so that violated constraints can be counted
MAX_PARTNERS, MAX_NEWTON_STEPS = 12, 6  # heuristic limits on the cost of one repair
# A count tries all near values, then round offsets, to cross gaps in its support.
OFFSETS = np.outer([*range(1, 65), 100, 128, 200, 256, 500, 1000], [1, -1]).ravel()


class State(NamedTuple):
    point: np.ndarray
    changes: np.ndarray  # of each row since the chain's position; last, of the Laplace volume


@dataclass
class StuckSearch:
    """Searches for a probable point at which an element has another value than at `position`."""

    evaluate: Callable[[np.ndarray], np.ndarray]  # a point's rows; NaN where not computed
    dependence: sparse.csr_array  # rows by elements, then by variables for "all its elements"
    variable_indices: np.ndarray  # of each element, ascending
    position: np.ndarray
    rows: np.ndarray  # at `position`
    scales: np.ndarray  # rough posterior sds; 0 for a discrete element
    category_counts: np.ndarray  # 0 for a count or a continuous element
    evaluations_left: int

    def find_stuck_element(self, unmoved: np.ndarray) -> int | None:
        """Return one of `unmoved` that has another probable value, or None if none is found."""
        self._origin = State(self.position, np.zeros(self.rows.size + 1))
        self._is_mobile = (self.scales == 0) & ~np.isin(np.arange(self.scales.size), unmoved)
        # Elements that lower the same row the most may offset each other, so they come first.
        elements = np.random.default_rng(0).permutation(unmoved)
        worst_rows = -1 - np.arange(self.scales.size)  # all distinct, until they are screened
        for element in elements[: self.evaluations_left // 2]:
            for value in self._list_values(element, OFFSETS)[:1]:
                changes = self._move(self._origin, element, value).changes
                if changes.sum() > MIN_LOG_ODDS:
                    return int(element)
                worst_rows[element] = changes.argmin()
        _, inverse, counts = np.unique(worst_rows, return_inverse=True, return_counts=True)
        ranks, starts = np.zeros_like(worst_rows), []
        for element in elements[np.argsort(counts[inverse[elements]] == 1, kind="stable")]:
            ranks[variable := self.variable_indices[element]] += 1
            # The product interleaves the variables, their elements and the elements' values.
            values = self._list_values(element, OFFSETS)[: self.evaluations_left // ranks[variable]]
            starts += [(rank * ranks[variable], element, v) for rank, v in enumerate(values, 1)]
        for _, element, value in sorted(starts):
            if self.evaluations_left > 0 and self._is_probable(element, value, worst_rows):
                return int(element)
        return None

    def _is_probable(self, element: int, value: float, worst: np.ndarray) -> bool:
        variables, previous = self.variable_indices, self.position[element]
        values, is_sibling = self.position[: variables.size], variables == variables[element]
        # Exchanging two categories throughout the variable reaches another phase of a lattice.
        swapped = np.flatnonzero(is_sibling & np.isin(values, (previous, value)))
        if self.category_counts[element] and swapped.size > 1:
            phase = self._move(self._origin, swapped, previous + value - values[swapped])
            if phase.changes.sum() > MIN_LOG_ODDS:
                return True
        # Likely partners have the same index in another variable, worst row, or the new value.
        indices = np.arange(variables.size) - np.searchsorted(variables, variables)
        free = np.lexsort((values != value, *(key != key[element] for key in (worst, indices))))
        offsets = np.outer(np.unique([1, 2, abs(value - previous)]), [1, -1]).ravel()
        partner, state = element, self._move(self._origin, element, value)
        while state.changes.sum() <= MIN_LOG_ODDS:
            free = free[free != partner]
            if not (repairs := self._list_repairs(state, free, offsets)):
                return False
            partner, state = max(repairs, key=lambda repair: repair[1].changes.sum())
        # If the discrete elements that do move can change first, there is no barrier to cross.
        mobile = np.flatnonzero((state.point[: values.size] != values) & self._is_mobile)
        halfway = self._move(self._origin, mobile, state.point[mobile]).changes.sum()
        return not mobile.size or halfway < state.changes.sum() + MIN_LOG_ODDS

    def _list_repairs(self, start: State, free: np.ndarray, offsets: np.ndarray) -> list[tuple]:
        """Return each (free element, resulting state) that raises the rows changed so far."""
        worst, changed = start.changes[:-1].argmin(), np.flatnonzero(start.changes[:-1])
        # A repair need not be complete: up to about 10 neighbors may share the worst row's loss.
        min_gain, is_feasible = max(1, -start.changes[worst] / 10), start.changes[worst] != PENALTY
        repairs = []
        for is_continuous, is_smooth in ((False, False), (True, is_feasible)):
            is_linked = self.dependence[changed if is_smooth else [worst]].sum(axis=0) > 0
            is_linked = is_linked[free] | is_linked[self.scales.size + self.variable_indices[free]]
            partners = free[is_linked & ((self.scales[free] > 0) == is_continuous)]
            for partner in partners[:MAX_PARTNERS]:
                moves = (self._move(start, partner, v) for v in self._list_values(partner, offsets))
                for state in [self._marginalize(start, partner)] if is_smooth else moves:
                    if (state.changes - start.changes)[np.append(changed, -1)].sum() > min_gain:
                        repairs.append((partner, state))
            if repairs and not is_feasible:
                break
        return repairs

    def _marginalize(self, start: State, element: int) -> State:
        """Integrate out a continuous element, here and at the origin, by Laplace's method."""
        (state, sd), (origin, origin_sd) = (self._fit(s, element) for s in (start, self._origin))
        log_volume = np.nan_to_num(np.log(sd / origin_sd)) - origin.changes.sum()
        return State(state.point, np.append(state.changes[:-1], state.changes[-1] + log_volume))

    def _fit(self, best: State, element: int) -> tuple[State, float]:
        """Return the conditional mode and sd by Newton's method. The sd is NaN on failure."""
        step = self.scales[element]
        for _ in range(MAX_NEWTON_STEPS):
            value = best.point[element]
            states = [best, *(self._move(best, element, value + way) for way in (-step, step))]
            middle, lower, upper = (state.changes.sum() for state in states)
            if (curvature := 2 * middle - lower - upper) > 1e-6:
                shift, step = step * (upper - lower) / (2 * curvature), step / np.sqrt(curvature)
                states.append(self._move(best, element, value + shift))
            else:  # convex, or flat within rounding error
                step *= 30
            best = max(states, key=lambda state: state.changes.sum())
            if 0.1 < curvature < 10 and abs(shift) < step:  # the step was about one sd
                return best, step
        return best, np.nan

    def _list_values(self, element: int, offsets: np.ndarray) -> np.ndarray:
        value, count = self.position[element], self.category_counts[element]
        if scale := self.scales[element]:  # to find an interval that satisfies a constraint
            return value + scale * np.outer(1.5 ** np.arange(8), [1, -1]).ravel()
        return (value + np.arange(1, count)) % count if count else value + offsets

    def _move(self, start: State, elements: int | np.ndarray, values: float | np.ndarray) -> State:
        point, changes = start.point.copy(), start.changes.copy()
        point[elements] = values
        self.evaluations_left -= 1
        rows = self.evaluate(point) if self.evaluations_left >= 0 else self.rows - np.inf
        # Beside a row of -inf, NaN means "not computed". Otherwise the point is invalid.
        is_known = ~np.isnan(rows) | ~np.isneginf(rows).any()
        changes[:-1][is_known] = np.where(np.isfinite(rows), rows - self.rows, PENALTY)[is_known]
        return State(point, changes)
