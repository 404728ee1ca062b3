"""Match names as they were typed to a list of known ones, by the trigrams that they share. It needs scikit-learn.

python match_names.py typed.txt known.txt matches.csv      # a name on each line
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

import mrmul

typed, known = (
    sorted(set(map(str.strip, Path(path).read_text("utf-8-sig").splitlines())) - {""})
    for path in sys.argv[1:3]
)
trigrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), dtype=np.float32).fit(typed + known)
queries, rows = (mrmul.Labelled(trigrams.transform(names), rows=names) for names in (typed, known))
mrmul.nearest(queries, rows, k=1, threshold=0.4, out=sys.argv[3])
