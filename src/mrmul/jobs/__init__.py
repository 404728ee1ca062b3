"""General MapReduce jobs, on the runtime that multiplies matrices."""

from mrmul.jobs.builtin import host_size, join, ngrams, wordcount
from mrmul.jobs.context import count, input_file
from mrmul.jobs.inputs import Binary, Csv, InputFile, InputFormat, KeyValue, Split, Text
from mrmul.jobs.job import Job, add_up
from mrmul.jobs.runner import Result, run
from mrmul.jobs.strings import split_words
from mrmul.jobs.warming import warm

__all__ = [
    "Binary",
    "Csv",
    "InputFile",
    "InputFormat",
    "Job",
    "KeyValue",
    "Result",
    "Split",
    "Text",
    "add_up",
    "count",
    "host_size",
    "input_file",
    "join",
    "ngrams",
    "run",
    "split_words",
    "warm",
    "wordcount",
]
