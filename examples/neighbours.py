"""Find each document's nearest neighbours, by the cosine of TF-IDF vectors.

python neighbours.py counts.mtx neighbours.csv [K]      # a row for each document, a column for each term
"""

import sys

import numpy as np

import mrmul

counts = mrmul.DistMatrix.read(sys.argv[1], mrmul.world())
idf = 1 + np.log((1 + counts.shape[0]) / (1 + (counts != 0).sum(axis=0)))  # smoothed, as in scikit-learn
mrmul.nearest(counts * idf, k=int(sys.argv[3]) if len(sys.argv) > 3 else 10, out=sys.argv[2])
