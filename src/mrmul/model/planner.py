"""Choosing a layout: for speed, for the fewest bytes, or under a limit on q or w."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from mrmul.model.balance import is_even, rows_by_time
from mrmul.model.cost import FLOP_SECONDS, WIRE_BYTE_SECONDS, CostEstimate, estimate_cost
from mrmul.model.grid import Grid, Layout, Triple, factorisations, most_bands, named_bands, thinned
from mrmul.model.key_loads import band_of
from mrmul.model.limits import coarsest_grids, within_limits
from mrmul.model.request import Request
from mrmul.model.statistics import LEAST_PARTITION_SHARE, Sample, Statistics
from mrmul.runtime.cuts import balanced_cuts, equal_cuts

THOROUGH_SAMPLE = 2**23  # the entries sampled where figures are shown, or held to a limit
_MOST_PARTITIONS_PER_RANK = 2**12
_ROW_BYTES = 24  # what a reducer holds for each row, beside its entries
_CLEAR_WIN = 0.9  # a layout that needs assembly must take at most this share of the time of one that does not
# About what it costs to compare grids: at least, and for each rank.
_SEARCH_SECONDS, _SEARCH_SECONDS_A_RANK = 3e-3, 3e-4
_KEYS_COMPARED, _LEAST_COMPARED = 2**20, 4  # estimating a grid takes time in proportion to its keys
_COPIES_OF_CARRIED_SUMS = 4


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
        self.sampled_entries = 0
        """The size of the sample that the choice needed."""

    def choose(self) -> Layout:
        """The layout that the request names, or else the best one that it allows."""
        layout = self._choose()
        if self.considered:
            self.sampled_entries = self._sample.a_inner.size + self._sample.b.nnz
        return layout

    def _choose(self) -> Layout:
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
        is_thorough = sample is not None or bool(self.request.limits)
        return estimate_cost(self.stats, sample or self._sample, layout, nnz_c, is_thorough)

    def alternatives(self) -> list[Layout]:
        """The automatic layouts with one reducer a rank."""
        return [self._layout(self._balanced(bands)) for bands in _choices(self.ranks, self._most)]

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
            rows_by_time(counts, g1) if by_flops else balanced_cuts(counts.edges, counts.entries, g1),
            self._sample.column_cuts(p, g2, by_flops) if g2 > 1 else np.array([0, p]),
            self._sample.inner_cuts(n, g3, by_flops) if g3 > 1 else np.array([0, n]),
        )

    def _fits(self, cost: CostEstimate, grid: Grid | None = None) -> bool:
        """Whether a layout's partitions fit the budget, with the keys of `grid` if not their own."""
        stats, layout = self.stats, cost.layout
        if self._anything_fits or stats.fits(self._budget_needed(cost)):
            return True
        # A reducer of whole rows needs little beside its input, which may then take a larger share.
        size = cost.partition_bytes + self._beside_entries(
            int(np.diff(layout.partitions.rows).max()), cost.partition_bytes // stats.entry_bytes
        )
        return (grid or layout.grid).bands[1:] == (1, 1) and stats.fits(size / stats.partition_share)

    def _budget_needed(self, cost: CostEstimate) -> float:
        """A budget in which any reducer of a layout fits. The rows of an A in memory are paid for already."""
        rows = 0 if self.stats.a.in_memory else int(np.diff(cost.layout.partitions.rows).max())
        return cost.partition_bytes / LEAST_PARTITION_SHARE + _ROW_BYTES * rows

    def _beside_entries(self, rows: int, entries_of_a: int) -> int:
        """What a reducer holds for each row, and to number the inner index."""
        return _ROW_BYTES * rows + 12 * min(self.stats.extent[2], entries_of_a)

    @property
    def _anything_fits(self) -> bool:
        at_hand = self.ranks == 1 and self.stats.a.in_memory and self.stats.b.in_memory
        size = self.stats.mask_bytes + self._operand_bytes * (not at_hand)
        size += 0 if self.stats.a.in_memory else _ROW_BYTES * self.stats.extent[0] // self.ranks
        return self.stats.fits(size / LEAST_PARTITION_SHARE)

    def _partition_counts(self) -> Iterable[int]:
        """One partition a rank, and then more and more, for operands that do not fit."""
        return (self.ranks << doublings for doublings in range(_MOST_PARTITIONS_PER_RANK.bit_length()))

    def _too_large(self, least: CostEstimate) -> MemoryError:
        needed = math.ceil(self._budget_needed(least) / 2**20)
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
            choices = _choices(max(count, 1 + (algorithm == "blocked")), most)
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
        fitting = rows if self._anything_fits else self._by_stored_bands(rows)
        if fitting is not None and fitting.partitions.keys > self.ranks:
            self.reason = "A's stored bands stream through it within the budget"
            return fitting
        if fitting is not None and not self._may_repay_a_search(fitting):
            self.reason = "no other grid could save enough to repay a search"
            return fitting
        estimates: list[CostEstimate] = []
        for count in self._partition_counts():
            choices = _choices(count, self._most)
            if count > self.ranks:  # two passes only as a last resort, and then by the inner index alone
                choices = [*_choices(count, (*self._most[:2], 1)), (1, 1, min(count, self._most[2]))]
            layouts = [
                rows if bands == rows.grid.bands else self._layout(self._balanced(bands)) for bands in choices
            ]
            fresh = [self.predict(layout, nnz_c=0) for layout in layouts]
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
        if not one_pass and self.request.reproducible and not self.stats.is_exact():
            return self._carrying_sums(estimates)
        return self._allowed([self.predict(cost.layout) for cost in estimates], _handicapped_seconds)

    def _carrying_sums(self, fitting: list[CostEstimate]) -> Layout:
        """Row bands whose reducers take the inner bands of a layout that fits in turn, and so keep the sums' order."""
        stats, counts = self.stats, self.stats.rows
        steps = min(
            (cost.layout.grid for cost in fitting), key=lambda grid: (grid.keys // grid.bands[2], grid.keys)
        )
        size = int(counts.nnz_bound[-1]) * stats.entry_bytes * _COPIES_OF_CARRIED_SUMS + stats.mask_bytes
        bands = max(self.ranks, math.ceil(size / (stats.memory * LEAST_PARTITION_SHARE)))
        grid = Grid.whole(stats.extent)._replace(rows=balanced_cuts(counts.edges, counts.nnz_bound, bands))
        self.reason = "no grid of one pass fits, so each reducer carries its sums through the inner index"
        return replace(self._layout(grid), inner_steps=steps.inner)

    def _row_bands(self) -> Layout:
        """The layout of one row band a rank. It keeps the ranks' own bands, if they are about even."""
        stats, a = self.stats, self.stats.a
        grid = Grid.whole(stats.extent)
        if self.ranks > 1:
            if a.splits_inner or not is_even(
                stats.by_band.totals if stats.is_on_its_ranks else stats.rows, a.starts
            ):
                return self._layout(self._balanced((self.ranks, 1, 1)))
            grid = grid._replace(rows=a.starts)
        return replace(self._layout(grid), keeps_rows=not a.splits_inner)

    def _by_stored_bands(self, rows: Layout) -> Layout | None:
        """The ranks' own rows, cut between stored bands into partitions that fit, if each band alone does."""
        stats = self.stats
        if not (rows.keeps_rows and stats.is_on_its_ranks):
            return None
        counts, room = stats.by_band, stats.memory * stats.partition_share
        edges, entries = counts.totals.edges.tolist(), counts.totals.entries.tolist()
        needed, rank_starts = [0, *counts.needed.cumsum().tolist()], set(rows.grid.rows.tolist())

        def fits(first: int, stop: int) -> bool:
            height, of_a = edges[stop] - edges[first], entries[stop] - entries[first]
            size = (of_a + min(needed[stop] - needed[first], stats.b.nnz)) * stats.entry_bytes
            return size + self._beside_entries(height, of_a) + stats.mask_bytes * height / edges[-1] <= room

        firsts: list[int] = []
        for band in range(counts.needed.size):
            if not fits(band, band + 1):
                return None
            if edges[band] in rank_starts or not fits(firsts[-1], band + 1):
                firsts.append(band)
        cuts = counts.totals.edges[[*(firsts or [0]), -1]]
        layout = self._layout(rows.grid._replace(rows=cuts))
        return replace(layout, chosen_owners=band_of(rows.grid.rows, cuts[:-1]), keeps_rows=True)

    def _may_repay_a_search(self, rows: Layout) -> bool:
        """Whether another grid, at its best, beats row bands at their worst by more than a search costs."""
        if self.ranks == 1:
            return False
        stats, totals = self.stats, self.stats.by_band.totals
        counts = totals if rows.keeps_rows and stats.is_on_its_ranks else stats.rows
        total, byte = totals.flops.item(-1), stats.entry_bytes * WIRE_BYTE_SECONDS
        busiest = np.diff(counts.flops_before(rows.grid.rows)).max()
        # Any other grid assembles the result. A threshold, or the clusters of a mesh, may make that smaller.
        result = min(totals.likely_entries.item(-1) / 2, totals.nnz_bound.item(-1))
        best = (total * FLOP_SECONDS + 2 * result * byte) / self.ranks
        best += max(_SEARCH_SECONDS, _SEARCH_SECONDS_A_RANK * self.ranks)

        def may_repay(remote_entries: float) -> bool:
            return bool((busiest * FLOP_SECONDS + min(busiest, remote_entries) * byte) * _CLEAR_WIN > best)

        if not may_repay(stats.b.nnz * (1 - 1 / self.ranks)):
            return False
        remote = stats.by_band.remote.sum() if stats.is_on_its_ranks else self.predict(rows, nnz_c=0).remote_b
        return not stats.b.splits_inner or may_repay(remote * busiest / total)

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


def _choices(keys: int, most: Triple) -> list[Triple]:
    """The grids of so many keys that are compared."""
    return thinned(factorisations(keys, most), max(_LEAST_COMPARED, _KEYS_COMPARED // keys))


def _handicapped_seconds(cost: CostEstimate) -> float:
    """The time by which layouts are ranked. Estimates are rough, so assembly must win clearly."""
    return cost.seconds / _CLEAR_WIN if cost.layout.needs_assembly else cost.seconds
