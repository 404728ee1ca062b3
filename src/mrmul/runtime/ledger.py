"""The ledger: what a run cost, in the terms of the MapReduce model."""

import json
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from mrmul.runtime.measures import PassMeasures
from mrmul.runtime.meter import Meter
from mrmul.runtime.records import Record
from mrmul.runtime.summary import describe
from mrmul.runtime.tables import Printable
from mrmul.runtime.workspace import FilePath, Workspace
from mrmul_kernels.clock import seconds_compiling

FORMAT = 1
PHASES = ("map", "shuffle", "reduce")
# Every rank holds the ledger, so it must not have an item for each pair of ranks.
_MOST_RECEIVERS = 64


@dataclass
class RankRecord:
    """One rank's part in a pass."""

    work: int
    sent: list[list[int]]
    """[rank, bytes] for each rank that it sent to, or for the 64 that it sent most."""
    timeline: list[list[Any]]
    """[phase, start, end], in seconds from the start of the run."""


@dataclass
class PassRecord(PassMeasures):
    """A pass as it ran."""

    seconds: dict[str, float]
    reduce_output: int = 0
    combiner_saved: int = 0
    load: list[list[int]] = field(default_factory=list)
    """A histogram of the reducers: [least workload, how many]."""
    by_rank: list[RankRecord] = field(default_factory=list)


@dataclass
class Bounds:
    """The lower bounds on q·r and w_merge·r². They apply only to an `oblivious` one-pass product."""

    applies: bool = False
    qr: float | None = None
    wr2: float | None = None


@dataclass
class Cost:
    """The costs of a whole job: two in items, and one in seconds."""

    communication: int = 0
    elapsed_communication: int = 0
    elapsed_computation: float = 0.0


@dataclass
class TaskCounts:
    """How many tasks the run had, took from a checkpoint, and started a second time on an idle rank."""

    total: int = 0
    resumed: int = 0
    backups: int = 0
    uncounted: int = 0
    """The resumed tasks that the ledger's other figures leave out."""


@dataclass(repr=False)
class Ledger(Printable):
    """What a run cost. Pass an empty one as `ledger=`, on every rank, and the call fills it."""

    ranks: int = 0
    algorithm: str | None = None
    grid: list[int] | None = None
    mapping: str | None = None
    passes: list[PassRecord] = field(default_factory=list)
    assembly_bytes: int = 0
    planning_bytes: int = 0
    """All other traffic: the counts, samples and requests of planning, and what keeps the ranks in step."""
    bounds: Bounds = field(default_factory=Bounds)
    cost: Cost = field(default_factory=Cost)
    tasks: TaskCounts = field(default_factory=TaskCounts)
    compile_seconds: float = 0.0
    """The longest that a rank spent compiling kernels or loading them. No other time includes it."""
    result_entries: int | None = None
    """The entries of a product, or the pairs of a job's result. None in a file that does not give them."""

    def record(
        self,
        workspace: Workspace,
        passes: Sequence[Meter],
        assembly: Meter | None = None,
        planning_bytes: int | None = None,
    ) -> None:
        """Start afresh from this rank's meters: one a pass, and one for the traffic outside. Collective."""
        group, compiling = workspace.group, seconds_compiling() - workspace.compiled_before
        planning_bytes = workspace.control_bytes if planning_bytes is None else planning_bytes
        traffic = [
            *(meter.sent.total() for meter in passes),
            assembly.sent.total() if assembly else 0,
            planning_bytes,
        ]
        own = [
            replace(meter, sent=Counter(dict(meter.sent.most_common(_MOST_RECEIVERS)))) for meter in passes
        ]
        gathered = group.allgather((*own, traffic, compiling, assembly.reduce_output if assembly else 0))
        *by_pass, by_rank, compiled, assembled = zip(*gathered, strict=True)
        began = min((span[1] for meters in by_pass for m in meters for span in m.timeline), default=0.0)
        vars(self).update(vars(Ledger(group.size, compile_seconds=max(compiled))))
        *wire, self.assembly_bytes, self.planning_bytes = map(sum, zip(*by_rank, strict=True))
        self.passes = [_merge(meters, size, began) for meters, size in zip(by_pass, wire, strict=True)]
        # An assembly that merges the top k of several bands keeps fewer entries than the reducers made.
        self.result_entries = sum(assembled) or self.passes[-1].reduce_output
        self.cost.communication = (
            self.passes[0].map_input
            + 2 * sum(record.map_output for record in self.passes)
            + self.passes[-1].reduce_output
        )
        for meters in by_pass:
            self.cost.elapsed_communication += max(meter.largest_map for meter in meters)
            self.cost.elapsed_communication += max(meter.largest_reduce for meter in meters)
            self.cost.elapsed_computation += max(meter.longest_map for meter in meters)
            self.cost.elapsed_computation += max(meter.longest_reduce for meter in meters)

    def to_dict(self) -> Record:
        """The ledger as `--ledger` writes it."""
        return {"format": FORMAT, **asdict(self)}

    def to_json(self) -> str:
        """The text of that file."""
        return json.dumps(self.to_dict()) + "\n"

    def save(self, path: FilePath) -> None:
        """Write the file that `--ledger` would. It appears whole, so every rank may call this."""
        target = Path(path).resolve()
        draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
        try:
            draft.write_text(self.to_json())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def __str__(self) -> str:
        return describe(self) if self.passes else "an empty ledger: pass it to a call as ledger="

    @classmethod
    def load(cls, path: FilePath) -> Ledger:
        """Read a file that `--ledger` wrote."""
        try:
            stored = json.loads(Path(path).read_bytes())
            if (version := stored.pop("format")) != FORMAT:
                raise ValueError(f"it has format {version}, and this mrmul reads format {FORMAT}")
            stored["passes"] = [
                PassRecord(
                    **{**record, "by_rank": [RankRecord(**rank) for rank in record.get("by_rank", [])]}
                )
                for record in stored["passes"]
            ]
            parts = {"bounds": Bounds, "cost": Cost, "tasks": TaskCounts}
            return cls(**{**stored, **{name: kind(**stored[name]) for name, kind in parts.items()}})
        except KeyError as error:
            raise ValueError(f"{path} is not a ledger: it has no {error}") from None
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is not a readable ledger: {error}") from None


def _merge(meters: Sequence[Meter], wire_bytes: int, began: float) -> PassRecord:
    read = sum(meter.map_input for meter in meters)
    emitted = sum(meter.map_output for meter in meters)
    load: Counter[int] = Counter()
    for meter in meters:
        load.update(meter.load)
    return PassRecord(
        reducers=sum(meter.reducers for meter in meters),
        map_input=read,
        map_output=emitted,
        r=emitted / read if read else 0.0,
        q=max(meter.q for meter in meters),
        w=max(meter.w for meter in meters),
        w_merge=max(meter.w_merge for meter in meters),
        wire_bytes=wire_bytes,
        seconds={phase: max(meter.seconds(phase) for meter in meters) for phase in PHASES},
        reduce_output=sum(meter.reduce_output for meter in meters),
        combiner_saved=sum(meter.combined for meter in meters),
        load=[list(item) for item in sorted(load.items())],
        by_rank=[
            RankRecord(
                meter.work,
                [list(item) for item in sorted(meter.sent.items())],
                [[phase, start - began, end - began] for phase, start, end in meter.timeline],
            )
            for meter in meters
        ],
    )
