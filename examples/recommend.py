"""Recommend ten items that each user has not rated, from the items that are like those that they have.

python recommend.py ratings.csv recommended.csv      # a user, an item and a rating on each line
"""

import sys

import mrmul

ratings = mrmul.read(sys.argv[1], mrmul.world(), labels=True)
alike = mrmul.nearest(ratings.T, k=50)
unseen = {"mask": ratings, "complement": True, "structural": True}  # a rating of 0 has been seen too
mrmul.matmul(ratings, alike, top_k=10, out=sys.argv[2], **unseen)
