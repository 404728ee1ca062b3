"""An inverted index: for each word, the files that have it, and how often.

python inverted_index.py books/ index/      # alone, or under mpiexec
"""

import sys
from collections import Counter
from collections.abc import Iterator

import mrmul
from mrmul import jobs


def postings(offset: int, line: str) -> Iterator[tuple[str, str]]:
    file = jobs.input_file()
    for word in line.lower().split():
        yield word, file


def posting_list(word: str, files: Iterator[str]) -> Iterator[tuple[str, dict[str, int]]]:
    counts = Counter(files)
    jobs.count("postings", len(counts))
    yield word, dict(counts)


job = mrmul.Job(map=postings, reduce=posting_list)

if __name__ == "__main__":
    comm = mrmul.world()
    result = mrmul.run(job, sys.argv[1], sys.argv[2], comm=comm)
    if comm is None or comm.rank == 0:
        print(result.counters["postings"])
