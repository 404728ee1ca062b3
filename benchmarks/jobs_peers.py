"""The same jobs in DuckDB, PySpark and plain Python. Each writes text files to a new folder.

Each peer is a context manager that starts it on two cores, and gives its jobs by name. DuckDB counts only
the n-grams within a line, which is a little less work.
"""

import operator
import os
import sys
from collections import Counter
from contextlib import contextmanager

import jobs_ranks

CORES, N = jobs_ranks.RANKS, 5
LOOPBACK = "127.0.0.1"


def _spark_session(scratch):
    from pyspark import cloudpickle
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP=LOOPBACK, PYSPARK_PYTHON=sys.executable)
    cloudpickle.register_pickle_by_value(jobs_ranks)
    settings = {
        "spark.master": f"local[{CORES}]",
        "spark.driver.host": LOOPBACK,
        "spark.driver.bindAddress": LOOPBACK,
        "spark.driver.memory": "8g",
        "spark.python.worker.memory": "2g",
        "spark.local.dir": str(scratch),
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


@contextmanager
def pyspark(scratch):
    def records(output, path):
        split_line = jobs_ranks.split_line  # so that the workers get the function, and not its module
        pairs = spark.sparkContext.textFile(str(path)).flatMap(lambda line: split_line(0, line))
        counts = pairs.reduceByKey(operator.add)
        counts.map(lambda pair: f"{pair[0]}\t{pair[1]}").saveAsTextFile(str(output))

    with _spark_session(scratch) as spark:
        yield {"records": records}


@contextmanager
def duckdb(scratch, output_format="text"):
    from duckdb import connect

    def save(query, output):
        output.mkdir()
        layout = "csv, DELIMITER '\t', HEADER false" if output_format == "text" else output_format
        database.execute(f"COPY ({query}) TO '{output / 'part-0'}' (FORMAT {layout})")

    def count(keys, path, output):
        lines = f"read_csv('{path}', columns={{'line': 'text'}}, delim='\t', quote='', header=false)"
        words = f"SELECT string_split(line, ' ') AS w FROM {lines}"
        save(f"SELECT key, count(*) FROM (SELECT unnest({keys}) AS key FROM ({words})) GROUP BY key", output)

    def wordcount(output, path):
        count("w", path, output)

    def ngrams(output, path):
        words = ", ".join(f"w[i + {at}]" for at in range(N))
        count(f"[concat_ws(' ', {words}) FOR i IN range(1, len(w) - {N - 2})]", path, output)

    def join(output, *paths):
        r, s = (f"read_csv('{path}', header=true, delim=',', quote='', all_varchar=true)" for path in paths)
        save(f"SELECT * FROM {r} AS r NATURAL JOIN {s} AS s", output)

    def host_size(output, path):
        pages = f"read_csv('{path}', columns={{'url': 'text', 'size': 'bigint'}}, delim='\t', header=false)"
        host = "lower(regexp_extract(url, '//([^/?#:]+)', 1))"
        save(f"SELECT {host} AS host, sum(size) FROM {pages} GROUP BY host", output)

    settings = {"threads": CORES, "preserve_insertion_order": False, "temp_directory": str(scratch)}
    with connect(config=settings) as database:
        yield {"wordcount": wordcount, "ngrams": ngrams, "join": join, "host-size": host_size}


@contextmanager
def counter(scratch):
    def wordcount(output, path):
        counts = Counter()
        with path.open(encoding="utf-8") as file:
            while lines := file.readlines(2**16):
                counts.update("".join(lines).split())
        output.mkdir()
        with (output / "part-0").open("w", encoding="utf-8") as file:
            file.writelines(f"{word}\t{count}\n" for word, count in counts.items())

    yield {"records": wordcount}
