"""Choosing a layout: for speed, for the fewest bytes, or under a limit on q or w."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import cache, cached_property

import numpy as np

from mrmul.model import cost as costs
from mrmul.model.balance import is_even, rows_by_time
from mrmul.model.cost import Forecast
from mrmul.model.grid import Grid, Layout, Triple, balanced_cuts, equal_cuts, factorisations, named_bands
from mrmul.model.limits import coarsest_grids, within_limits
from mrmul.model.request import Request
from mrmul.model.statistics import LEAST_BOX_SHARE, Census, Sample

THOROUGH_SAMPLE = 2**23
_MOST_BOXES_PER_RANK = 2**12
_ROW_BYTES = 24
_CLEAR_WIN = 0.9
_ALWAYS_SEARCHED = 32
_SEARCH_SECONDS = 3e-3


class Planner:
    """Plans one product. It looks at no more of the operands than the choice needs."""

    def __init__(self, census: Census, request: Request, ranks: int) -> None:
        self.census, self.request, self.ranks = census, request, ranks
        self._most: Triple = (max(census.extent[0], 1), max(census.extent[1], 1), max(census.extent[2], 1))
        self.reason = ""
        """Why the layout was chosen."""
        self.considered: list[Forecast] = []
        """The layouts that were compared, best first."""
        self.forgone: Forecast | None = None
        """A better layout of two passes, which would have rounded differently."""

    def choose(self) -> Layout:
        request = self.request
        named = named_bands(request.algorithm, request.grid, self.census.extent)
        if named is not None:
            self.reason = "the grid was named"
            layout = self._grouped(request.algorithm, Grid.equal(self.census.extent, named))
            if request.limits:
                within_limits(request, [self.predict(layout)])
            return layout
        if request.limits:
            return self._under_limits()
        if request.algorithm != "auto":
            return self._fewest_bytes()
        return self._fastest()

    def predict(self, layout: Layout, sample: Sample | None = None, result: int | None = None) -> Forecast:
        """The forecast for a layout, by default from the planner's own sample."""
        result = self.census.result_entries() if result is None else result
        exactly = sample is not None or bool(self.request.limits)
        return costs.forecast(self.census, sample or self._sample, layout, result, exactly)

    def by_work(self, bands: Triple) -> Layout:
        """The automatic layout with these bands, and a box for each key."""
        grid = self._cut(bands, by_work=True)
        return Layout(_family(grid), self.request.mapping, grid, grid, self.ranks)

    def alternatives(self) -> list[Layout]:
        """The automatic layouts with one reducer a rank."""
        return [self.by_work(bands) for bands in factorisations(self.ranks, self._most)]

    @cached_property
    def _sample(self) -> Sample:
        if self.request.limits:
            return self.census.sample(THOROUGH_SAMPLE)
        return self.census.sample(
            min(2**18, 2**12 * max(self.ranks, self._operand_bytes // self.census.memory * 8))
        )

    @cached_property
    def _operand_bytes(self) -> int:
        return (self.census.a.nnz + self.census.b.nnz) * self.census.entry_bytes

    def _cut(self, bands: Triple, by_work: bool) -> Grid:
        counts, (_, p, n) = self.census.rows, self.census.extent
        return Grid(
            rows_by_time(counts, p, bands[0])
            if by_work
            else balanced_cuts(counts.edges, counts.entries, bands[0]),
            self._sample.column_cuts(p, bands[1], by_work) if bands[1] > 1 else np.array([0, p]),
            self._sample.inner_cuts(n, bands[2], by_work) if bands[2] > 1 else np.array([0, n]),
        )

    def _fits(self, cost: Forecast, grid: Grid | None = None) -> bool:
        """Whether the boxes fit, with the keys of `grid` if not their own. Only row bands need little beside."""
        census, layout = self.census, cost.layout
        if self._anything_fits or census.fits(cost.box_bytes / LEAST_BOX_SHARE):
            return True
        size = cost.box_bytes + _ROW_BYTES * int(np.diff(layout.boxes.rows).max())
        return (grid or layout.grid).bands[1:] == (1, 1) and census.fits(size / census.box_share)

    @property
    def _anything_fits(self) -> bool:
        at_hand = self.ranks == 1 and self.census.a.in_memory and self.census.b.in_memory
        size = self.census.mask_bytes + self._operand_bytes * (not at_hand)
        return self.census.fits(size / LEAST_BOX_SHARE)

    def _box_counts(self) -> Iterable[int]:
        """One box a rank, and then more and more, for operands that do not fit."""
        return (self.ranks << doublings for doublings in range(_MOST_BOXES_PER_RANK.bit_length()))

    def _too_large(self, least: Forecast) -> MemoryError:
        return MemoryError(
            f"no grouping of this grid fits the memory budget: the fullest reducer needs "
            f"{math.ceil(least.box_bytes / LEAST_BOX_SHARE / 2**20):,} MiB. Give more memory, or a finer grid"
        )

    def _grouped(self, algorithm: str, grid: Grid) -> Layout:
        """Group a grid's keys into as few boxes as fill the ranks and fit the memory."""

        def fullest(split: Triple) -> float:
            keys = math.prod(-(-bands // parts) for bands, parts in zip(grid.bands, split, strict=True))
            return keys * (1.3 if split[1] > 1 and grid.bands[2] == 1 else 1)  # columns must be joined again

        counts = self.census.rows
        for count in self._box_counts():
            splits = factorisations(count, grid.bands)
            if count == self.ranks:
                split = min(splits, key=lambda split: (fullest(split), -split[2]))
            else:
                split = min(
                    splits, key=lambda s: (self.census.a.nnz / s[0] + self.census.b.nnz / s[1]) / s[2]
                )
            boxes = Grid(
                balanced_cuts(grid.rows, np.interp(grid.rows, counts.edges, counts.work), split[0]),
                *(grid[axis][equal_cuts(grid.bands[axis], split[axis])] for axis in (1, 2)),
            )
            layout = Layout(algorithm, self.request.mapping, grid, boxes, self.ranks)
            if self._anything_fits:
                return layout
            cost = self.predict(Layout(algorithm, layout.mapping, boxes, boxes, self.ranks), result=0)
            if self._fits(cost, grid):
                return layout
            if boxes.keys == grid.keys:
                break
        raise self._too_large(cost)

    def _fewest_bytes(self) -> Layout:
        algorithm = self.request.algorithm
        most = (*self._most[:2], 1) if algorithm == "banded" else self._most
        for count in self._box_counts():
            choices = factorisations(max(count, 1 + (algorithm == "blocked")), most)
            if algorithm == "blocked":
                choices = [bands for bands in choices if bands[2] > 1] or choices
            grids = [Grid.equal(self.census.extent, bands) for bands in choices]
            layouts = [Layout(algorithm, self.request.mapping, grid, grid, self.ranks) for grid in grids]
            self.reason = "it moves the fewest bytes, the result's assembly included"
            if len(layouts) == 1 and self._anything_fits:
                return layouts[0]
            forecasts = sorted(map(self.predict, layouts), key=lambda cost: cost.wire_bytes)
            self.considered = [cost for cost in forecasts if self._fits(cost)]
            if self.considered:
                return self.considered[0].layout
        raise self._too_large(min(forecasts, key=lambda cost: cost.box_bytes))

    def _fastest(self) -> Layout:
        rows = self._row_bands()
        if self._anything_fits and not self._may_repay_a_search(rows):
            self.reason = "no other grid could save enough to repay a search"
            return rows
        forecasts: list[Forecast] = []
        one_pass: list[Forecast] = []
        for count in self._box_counts():
            choices = factorisations(count, self._most)
            if count > self.ranks:  # two passes only as a last resort, and then by the inner index alone
                choices = [bands for bands in choices if bands[2] == 1 or bands[2] == count]
            fresh = [self.predict(self.by_work(bands), result=0) for bands in choices]
            forecasts += [cost for cost in fresh if self._fits(cost)]
            one_pass = [cost for cost in forecasts if cost.layout.passes == 1]
            # Row bands need no assembly, so they are worth a few more boxes.
            if one_pass and (count == self.ranks or len(one_pass) > 8 or _has_row_bands(one_pass)):
                break
        if not forecasts:
            raise self._too_large(min(fresh, key=lambda cost: cost.box_bytes))
        self.reason = "it has the least predicted time"
        best = min(forecasts, key=_handicapped_seconds)
        if not best.layout.needs_assembly:  # the result's size could only make the others worse
            self.considered = sorted(forecasts, key=_handicapped_seconds)
            return best.layout
        return self._allowed([self.predict(cost.layout) for cost in forecasts], _handicapped_seconds)

    def _row_bands(self) -> Layout:
        """A band a rank: those that the ranks hold already, if they are about even."""
        grid = Grid(*(np.array([0, size]) for size in self.census.extent))
        if self.ranks > 1:
            a, counts = self.census.a, self.census.rows
            if a.by_inner or not is_even(counts, self.census.extent[1], a.starts):
                return self.by_work((self.ranks, 1, 1))
            grid = grid._replace(rows=a.starts)
        return Layout("banded", self.request.mapping, grid, grid, self.ranks)

    def _may_repay_a_search(self, rows: Layout) -> bool:
        """Compare row bands at their worst with any other grid at its best."""
        if not 1 < self.ranks < _ALWAYS_SEARCHED:
            return self.ranks > 1
        census, counts = self.census, self.census.rows
        total, byte = int(counts.work[-1]), census.entry_bytes * costs.WIRE_BYTE
        busiest = np.diff(np.interp(rows.grid.rows, counts.edges, counts.work)).max()
        worst = busiest * costs.MULTIPLY_ADD + min(busiest, census.b.nnz * (1 - 1 / self.ranks)) * byte
        least_result = total * min(1, census.extent[0] / max(census.a.nnz, 1))
        best = (total * costs.MULTIPLY_ADD + 2 * least_result * byte) / self.ranks
        return bool(worst * _CLEAR_WIN - best > _SEARCH_SECONDS)

    def _allowed(self, forecasts: list[Forecast], cost_of: Callable[[Forecast], float]) -> Layout:
        """The cheapest layout that keeps the result reproducible, unless there is none."""
        self.considered = sorted(forecasts, key=cost_of)
        best = self.considered[0]
        one_pass = next((cost for cost in self.considered if cost.layout.passes == 1), None)
        if one_pass is None:
            self.reason += ", and no grid of one pass fits"
        elif one_pass is not best and self.request.reproducible and not self.census.is_exact():
            self.forgone, best = best, one_pass
            self.reason += " among the grids of one pass"
        return best.layout

    def _under_limits(self) -> Layout:
        request, whole = self.request, Grid(*(np.array([0, size]) for size in self.census.extent))

        @cache
        def forecast(bands: Triple) -> Forecast:
            if request.algorithm == "auto":
                grid = self._cut(bands, by_work="q" not in request.limits)
            else:
                grid = Grid.equal(self.census.extent, bands)
            return self.predict(Layout(_family(grid), request.mapping, grid, whole, self.ranks))

        self.reason = "it emits the fewest pairs within the limit"
        coarsest = coarsest_grids(request, self._most, (self.census.a.nnz, self.census.b.nnz), forecast)
        best = self._allowed(within_limits(request, coarsest), lambda cost: cost.pairs)
        return self._grouped(best.algorithm, best.grid)


def _family(grid: Grid) -> str:
    return "banded" if grid.bands[2] == 1 else "blocked"


def _has_row_bands(forecasts: list[Forecast]) -> bool:
    return any(not cost.layout.needs_assembly for cost in forecasts)


def _handicapped_seconds(cost: Forecast) -> float:
    """Estimates are rough, so a layout that needs assembly must win clearly."""
    return cost.seconds / _CLEAR_WIN if cost.layout.needs_assembly else cost.seconds
