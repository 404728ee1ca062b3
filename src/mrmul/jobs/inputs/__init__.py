"""Input formats: how files become splits, and splits become records."""

from mrmul.jobs.inputs.base import InputFormat, Split
from mrmul.jobs.inputs.binary import Binary, BinaryOr
from mrmul.jobs.inputs.delimited import Csv
from mrmul.jobs.inputs.files import InputFile
from mrmul.jobs.inputs.lines import KeyValue, Text

__all__ = ["Binary", "BinaryOr", "Csv", "InputFile", "InputFormat", "KeyValue", "Split", "Text"]

INPUT_FORMATS: dict[str, InputFormat] = {
    "auto": BinaryOr(Text()),
    "text": Text(),
    "key-value": KeyValue(),
    "csv": Csv(),
    "tsv": Csv(usual_delimiter="\t"),
    "arrow": Binary(),
    "parquet": Binary(),
}
