"""Choosing a layout: for speed, for the fewest bytes, or under a limit on q or w."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import cache, cached_property

import numpy as np

from mrmul.model.balance import is_even, rows_by_time
from mrmul.model.cost import FLOP_SECONDS, WIRE_BYTE_SECONDS, CostEstimate, estimate_cost
from mrmul.model.grid import Grid, Layout, Triple, factorisations, most_bands, named_bands
from mrmul.model.limits import coarsest_grids, within_limits
from mrmul.model.request import Request
from mrmul.model.statistics import LEAST_PARTITION_SHARE, Sample, Statistics
from mrmul.runtime.cuts import balanced_cuts, equal_cuts

THOROUGH_SAMPLE = 2**23  # the entries sampled where figures are shown, or held to a limit
_MOST_PARTITIONS_PER_RANK = 2**12
_ROW_BYTES = 24  # what a reducer holds for each row, beside its entries
_CLEAR_WIN = 0.9  # a layout that needs assembly must take at most this share of the time of one that does not
_RANKS_ALWAYS_SEARCHED = 32  # from here on, grids are always compared
_SEARCH_SECONDS = 3e-3  # about what it costs to compare them


class Planner:
    """Chooses the layout of one product, asking for no more statistics than the choice needs."""

    def __init__(self, stats: Statistics, request: Request, ranks: int) -> None:
        self.stats, self.request, self.ranks = stats, request, ranks
        self._most = most_bands(stats.extent)
        self.reason = ""
        """Why the layout was chosen."""
        self.considered: list[CostEstimate] = []
        """The layouts that were compared, best first."""
        self.forgone: CostEstimate | None = None
        """A better layout of two passes, which would have rounded differently."""

    def choose(self) -> Layout:
        """The layout that the request names, or else the best one that it allows."""
        request = self.request
        named = named_bands(request.algorithm, request.grid, self.stats.extent)
        if named is not None:
            self.reason = "the grid was named"
            layout = self._grouped(request.algorithm, Grid.equal(self.stats.extent, named))
            if request.limits:
                within_limits(request, [self.predict(layout)])
            return layout
        if request.limits:
            return self._under_limits()
        if request.algorithm != "auto":
            return self._fewest_bytes()
        return self._fastest()

    def predict(self, layout: Layout, sample: Sample | None = None, nnz_c: int | None = None) -> CostEstimate:
        """A layout's cost, by default from the planner's own sample and estimate of nnz(C)."""
        nnz_c = self.stats.result_entries() if nnz_c is None else nnz_c
        exact_q = sample is not None or bool(self.request.limits)
        return estimate_cost(self.stats, sample or self._sample, layout, nnz_c, exact_q)

    def alternatives(self) -> list[Layout]:
        """The automatic layouts with one reducer a rank."""
        return [self._layout(self._balanced(bands)) for bands in factorisations(self.ranks, self._most)]

    def _layout(self, grid: Grid, algorithm: str | None = None, partitions: Grid | None = None) -> Layout:
        """A grid's layout, by default with a partition for each key."""
        algorithm = algorithm or ("banded" if grid.bands[2] == 1 else "blocked")
        return Layout(algorithm, self.request.mapping, grid, partitions or grid, self.ranks)

    @cached_property
    def _sample(self) -> Sample:
        if self.request.limits:
            return self.stats.sample(THOROUGH_SAMPLE)
        partitions = max(self.ranks, self._operand_bytes // self.stats.memory * 8)
        return self.stats.sample(min(2**18, 2**12 * partitions))

    @cached_property
    def _operand_bytes(self) -> int:
        return (self.stats.a.nnz + self.stats.b.nnz) * self.stats.entry_bytes

    def _balanced(self, bands: Triple, by_flops: bool = True) -> Grid:
        """A grid whose bands have about equal flops, or else equal entries."""
        counts, (_, p, n), (g1, g2, g3) = self.stats.rows, self.stats.extent, bands
        return Grid(
            rows_by_time(counts, p, g1) if by_flops else balanced_cuts(counts.edges, counts.entries, g1),
            self._sample.column_cuts(p, g2, by_flops) if g2 > 1 else np.array([0, p]),
            self._sample.inner_cuts(n, g3, by_flops) if g3 > 1 else np.array([0, n]),
        )

    def _fits(self, cost: CostEstimate, grid: Grid | None = None) -> bool:
        """Whether a layout's partitions fit the budget, with the keys of `grid` if not their own."""
        stats, layout = self.stats, cost.layout
        if self._anything_fits or stats.fits(cost.partition_bytes / LEAST_PARTITION_SHARE):
            return True
        # A reducer of whole rows needs little beside its input, which may then take a larger share.
        size = cost.partition_bytes + _ROW_BYTES * int(np.diff(layout.partitions.rows).max())
        return (grid or layout.grid).bands[1:] == (1, 1) and stats.fits(size / stats.partition_share)

    @property
    def _anything_fits(self) -> bool:
        at_hand = self.ranks == 1 and self.stats.a.in_memory and self.stats.b.in_memory
        size = self.stats.mask_bytes + self._operand_bytes * (not at_hand)
        return self.stats.fits(size / LEAST_PARTITION_SHARE)

    def _partition_counts(self) -> Iterable[int]:
        """One partition a rank, and then more and more, for operands that do not fit."""
        return (self.ranks << doublings for doublings in range(_MOST_PARTITIONS_PER_RANK.bit_length()))

    def _too_large(self, least: CostEstimate) -> MemoryError:
        needed = math.ceil(least.partition_bytes / LEAST_PARTITION_SHARE / 2**20)
        return MemoryError(
            f"no grouping of this grid fits the memory budget: the fullest reducer needs {needed:,} MiB. "
            "Give more memory, or a finer grid"
        )

    def _grouped(self, algorithm: str, grid: Grid) -> Layout:
        """Group a grid's keys into as few partitions as fill the ranks and fit the memory."""

        def fullest(split: Triple) -> float:
            keys = math.prod(-(-bands // parts) for bands, parts in zip(grid.bands, split, strict=True))
            return keys * (1.3 if split[1] > 1 and grid.bands[2] == 1 else 1)  # columns must be joined again

        flops_before = self.stats.rows.flops_before(grid.rows)
        for count in self._partition_counts():
            splits = factorisations(count, grid.bands)
            if count == self.ranks:
                split = min(splits, key=lambda split: (fullest(split), -split[2]))
            else:
                split = min(splits, key=lambda s: (self.stats.a.nnz / s[0] + self.stats.b.nnz / s[1]) / s[2])
            partitions = Grid(
                balanced_cuts(grid.rows, flops_before, split[0]),
                *(grid[axis][equal_cuts(grid.bands[axis], split[axis])] for axis in (1, 2)),
            )
            layout = self._layout(grid, algorithm, partitions)
            if self._anything_fits:
                return layout
            cost = self.predict(self._layout(partitions, algorithm), nnz_c=0)
            if self._fits(cost, grid):
                return layout
            if partitions.keys == grid.keys:
                break
        raise self._too_large(cost)

    def _fewest_bytes(self) -> Layout:
        """The named algorithm's grid of equal bands that puts the fewest bytes on the wire."""
        algorithm = self.request.algorithm
        most = (*self._most[:2], 1) if algorithm == "banded" else self._most
        for count in self._partition_counts():
            choices = factorisations(max(count, 1 + (algorithm == "blocked")), most)
            if algorithm == "blocked":
                choices = [bands for bands in choices if bands[2] > 1] or choices
            layouts = [self._layout(Grid.equal(self.stats.extent, bands), algorithm) for bands in choices]
            self.reason = "it moves the fewest bytes, the result's assembly included"
            if len(layouts) == 1 and self._anything_fits:
                return layouts[0]
            estimates = sorted(map(self.predict, layouts), key=lambda cost: cost.wire_bytes)
            self.considered = [cost for cost in estimates if self._fits(cost)]
            if self.considered:
                return self.considered[0].layout
        raise self._too_large(min(estimates, key=lambda cost: cost.partition_bytes))

    def _fastest(self) -> Layout:
        """The grid of balanced bands that has the least predicted time."""
        rows = self._row_bands()
        if self._anything_fits and not self._may_repay_a_search(rows):
            self.reason = "no other grid could save enough to repay a search"
            return rows
        estimates: list[CostEstimate] = []
        for count in self._partition_counts():
            choices = factorisations(count, self._most)
            if count > self.ranks:  # two passes only as a last resort, and then by the inner index alone
                choices = [bands for bands in choices if bands[2] == 1 or bands[2] == count]
            fresh = [self.predict(self._layout(self._balanced(bands)), nnz_c=0) for bands in choices]
            estimates += [cost for cost in fresh if self._fits(cost)]
            one_pass = [cost for cost in estimates if cost.layout.passes == 1]
            # Row bands need no assembly, so they are worth a few more partitions.
            has_row_bands = any(not cost.layout.needs_assembly for cost in one_pass)
            if has_row_bands or len(one_pass) > 8 or (one_pass and count == self.ranks):
                break
        if not estimates:
            raise self._too_large(min(fresh, key=lambda cost: cost.partition_bytes))
        self.reason = "it has the least predicted time"
        best = min(estimates, key=_handicapped_seconds)
        if not best.layout.needs_assembly:  # the result's size could only make the others worse
            self.considered = sorted(estimates, key=_handicapped_seconds)
            return best.layout
        return self._allowed([self.predict(cost.layout) for cost in estimates], _handicapped_seconds)

    def _row_bands(self) -> Layout:
        """The layout of one row band a rank. It keeps the ranks' own bands, if they are about even."""
        grid = Grid.whole(self.stats.extent)
        if self.ranks > 1:
            a, counts = self.stats.a, self.stats.rows
            if a.splits_inner or not is_even(counts, self.stats.extent[1], a.starts):
                return self._layout(self._balanced((self.ranks, 1, 1)))
            grid = grid._replace(rows=a.starts)
        return self._layout(grid)

    def _may_repay_a_search(self, rows: Layout) -> bool:
        """Whether another grid, at its best, beats row bands at their worst by more than a search costs."""
        if not 1 < self.ranks < _RANKS_ALWAYS_SEARCHED:
            return self.ranks > 1
        stats, counts = self.stats, self.stats.rows
        total, byte = int(counts.flops[-1]), stats.entry_bytes * WIRE_BYTE_SECONDS
        busiest = np.diff(counts.flops_before(rows.grid.rows)).max()
        worst = busiest * FLOP_SECONDS + min(busiest, stats.b.nnz * (1 - 1 / self.ranks)) * byte
        least_result = total * min(1, stats.extent[0] / max(stats.a.nnz, 1))
        best = (total * FLOP_SECONDS + 2 * least_result * byte) / self.ranks
        return bool(worst * _CLEAR_WIN - best > _SEARCH_SECONDS)

    def _allowed(self, estimates: list[CostEstimate], cost_of: Callable[[CostEstimate], float]) -> Layout:
        """The cheapest layout that keeps the result reproducible, unless there is none."""
        self.considered = sorted(estimates, key=cost_of)
        best = self.considered[0]
        one_pass = next((cost for cost in self.considered if cost.layout.passes == 1), None)
        if one_pass is None:
            self.reason += ", and no grid of one pass fits"
        elif one_pass is not best and self.request.reproducible and not self.stats.is_exact():
            self.forgone, best = best, one_pass
            self.reason += " among the grids of one pass"
        return best.layout

    def _under_limits(self) -> Layout:
        """The grid that emits the fewest pairs, of those within the limits on q and w."""
        request, extent = self.request, self.stats.extent

        @cache
        def estimate(bands: Triple) -> CostEstimate:
            if request.algorithm == "auto":
                grid = self._balanced(bands, by_flops="q" not in request.limits)
            else:
                grid = Grid.equal(extent, bands)
            return self.predict(self._layout(grid, partitions=Grid.whole(extent)))

        self.reason = "it emits the fewest pairs within the limit"
        coarsest = coarsest_grids(request, self._most, (self.stats.a.nnz, self.stats.b.nnz), estimate)
        best = self._allowed(within_limits(request, coarsest), lambda cost: cost.pairs)
        return self._grouped(best.algorithm, best.grid)


def _handicapped_seconds(cost: CostEstimate) -> float:
    """The time by which layouts are ranked. Estimates are rough, so assembly must win clearly."""
    return cost.seconds / _CLEAR_WIN if cost.layout.needs_assembly else cost.seconds
