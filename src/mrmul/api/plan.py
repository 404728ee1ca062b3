"""`plan`: what a product would run, and what that would cost."""

from dataclasses import asdict, dataclass

from mrmul.api.operands import as_operands, group_of, unwrapped
from mrmul.api.options import with_options
from mrmul.matrix.validate import Matrix
from mrmul.model.cost import PEER_SECONDS, WIRE_BYTE_SECONDS, CostEstimate, planning_bytes
from mrmul.model.planner import THOROUGH_SAMPLE, Planner
from mrmul.model.request import positive_count
from mrmul.runtime.comm import Group
from mrmul.runtime.ledger import FORMAT
from mrmul.runtime.measures import PassMeasures, overall
from mrmul.runtime.memory import format_size
from mrmul.runtime.options import spelt
from mrmul.runtime.records import Record
from mrmul.runtime.tables import Printable, table
from mrmul.spgemm.estimate_nnz import OperandStatistics
from mrmul.spgemm.options import PlanOptions
from mrmul.spgemm.problem import validate
from mrmul.spgemm.product import workspace_of
from mrmul.spgemm.same_arguments import check_same_product
from mrmul.spgemm.sinks import result_bytes

MOST_RANKS = 2**20
_RUNNERS_UP = 4


@dataclass(frozen=True)
class Option:
    """One way to run a product, with its predicted costs."""

    algorithm: str
    grid: list[int]
    mapping: str
    passes: list[PassMeasures]
    assembly_bytes: int
    planning_bytes: int
    memory_bytes: int
    """What the fullest rank needs to hold its blocks and its rows of the result."""
    balance: float
    """The busiest rank's multiply-adds over the mean."""
    seconds: float
    exact: list[str]
    """Which figures of the first pass are exact. All others are estimates."""
    r: float
    """The pairs of all passes for each entry of A and B, as in a sweep."""
    q: int
    """The largest of any pass, as is w."""
    w: int

    @property
    def wire_bytes(self) -> int:
        """All the bytes between ranks, those of planning and assembly included."""
        return overall(self.passes).wire_bytes + self.assembly_bytes + self.planning_bytes

    def _name(self) -> str:
        return f"{self.algorithm} {'x'.join(map(str, self.grid))}"

    def _is_exact(self, measure: str) -> bool:
        """A second pass's pairs are an estimate. Its q and w are upper limits, which the first pass usually exceeds."""
        first, *later = (getattr(figures, measure) for figures in self.passes)
        return measure in self.exact and all(measure != "r" and limit <= first for limit in later)

    def _row(self) -> list[str]:
        figures = {"r": f"{self.r:,.3f}", "q": f"{self.q:,}", "w": f"{self.w:,}"}
        estimates = [format_size(self.wire_bytes), format_size(self.memory_bytes), f"{self.balance:.2f}"]
        return [
            self._name(),
            *("~" * (not self._is_exact(name)) + text for name, text in figures.items()),
            *(f"~{text}" for text in (*estimates, f"{self.seconds:.2g} s")),
        ]


@dataclass(frozen=True, repr=False)
class Plan(Printable, Option):
    """The chosen option, the runners-up and the reason. Print it for a table."""

    ranks: int
    multiply_adds: int
    result_entries: int
    result_bytes: int
    reason: str
    runners_up: list[Option]
    notes: list[str]

    def to_dict(self) -> Record:
        """The plan as `mrmul plan --json` prints it."""
        return {"format": FORMAT, **asdict(self)}

    def __str__(self) -> str:
        heading = ["grid", "r", "q", "w", "wire", "memory a rank", "balance", "time"]
        first_pairs = f"{'~' * ('r' not in self.exact)}{self.passes[0].map_output:,}"
        second = [
            f"r counts both passes: the first emits {first_pairs} pairs, "
            f"and the second ~{figures.map_output:,} with q = w <= {figures.q:,}"
            for figures in self.passes[1:]
        ]
        return "\n".join(
            [
                f"{self._name()}, {self.mapping} mapping, {self.ranks:,} rank{'s' * (self.ranks > 1)}: {self.reason}",
                table([heading, *(option._row() for option in (self, *self.runners_up))]),
                *second,
                f"{self.multiply_adds:,} multiply-adds; the result has ~{self.result_entries:,} entries, "
                f"~{format_size(self.result_bytes)}",
                *[f"planning is ~{format_size(self.planning_bytes)} of the wire's bytes"] * (self.ranks > 1),
                *self.notes,
                "~ marks an estimate; other figures are exact",
            ]
        )


@with_options(PlanOptions)
def plan(a: object, b: object, options: PlanOptions) -> Plan:
    """What `matmul` would run on `ranks` ranks with `memory` each, without running it."""
    with (group := group_of(a, b, options.mask)).together():
        options.mask = unwrapped(options.mask)
        return make_plan(*as_operands(a, b), options, group)


def make_plan(left: Matrix, right: Matrix, options: PlanOptions, group: Group) -> Plan:
    """`plan`, for operands that are spread over a group. Collective."""
    workspace, count = workspace_of(group, options), positive_count("ranks", options.ranks) or group.size
    if count > MOST_RANKS:
        raise ValueError(f"ranks is {count:,}, and the limit is {MOST_RANKS:,}")
    check_same_product(group, left, right, options, ranks=count)
    problem = validate(left, right, options, workspace)
    stats, request = OperandStatistics(problem, count), problem.request
    planner = Planner(stats, request, count)
    layout, size = planner.choose(), result_bytes(problem, stats.result_entries())

    def option(cost: CostEstimate) -> Option:
        cost = planner.predict(cost.layout, stats.sample(THOROUGH_SAMPLE))
        how, whole = cost.layout, overall(cost.passes)
        figures = (
            cost.passes,
            cost.assembly_bytes,
            (planning := planning_bytes(stats, cost, planner.sampled_entries)),
            2 * cost.partition_bytes + size // count,
            cost.balance,
            cost.seconds + PEER_SECONDS * (count - 1) + planning / count * WIRE_BYTE_SECONDS,
        )
        return Option(
            how.algorithm,
            list(how.grid.bands),
            how.mapping,
            *figures,
            list(cost.exact),
            whole.r,
            whole.q,
            whole.w,
        )

    others = [cost.layout for cost in planner.considered]
    if not others and request.algorithm == "auto":
        others = planner.alternatives()
    rivals = [planner.predict(other) for other in others if other.grid.bands != layout.grid.bands]
    if request.algorithm == "auto" and not request.limits:
        rivals.sort(key=lambda cost: cost.seconds)
    chosen = option(planner.predict(layout))
    notes = []
    if planner.forgone is not None:
        notes.append(_forgone(chosen, option(planner.forgone)))
    if not stats.fits(size / count):
        notes.append(
            f"the result exceeds the budget of {format_size(stats.memory)} a rank: write it to a file"
        )
    return Plan(
        **vars(chosen),
        ranks=count,
        multiply_adds=int(stats.rows.flops[-1]),
        result_entries=stats.result_entries(),
        result_bytes=size,
        reason=planner.reason,
        runners_up=[option(cost) for cost in rivals[:_RUNNERS_UP]],
        notes=notes,
    )


def _forgone(chosen: Option, better: Option) -> str:
    pairs = [overall(option.passes).map_output for option in (better, chosen)]
    return (
        f"{spelt('reproducible', False)} would allow {better._name()}, whose rounding differs: "
        f"~{better.seconds:.2g} s, ~{format_size(better.wire_bytes)} and ~{pairs[0]:,} pairs in place of "
        f"~{chosen.seconds:.2g} s, ~{format_size(chosen.wire_bytes)} and ~{pairs[1]:,}"
    )
