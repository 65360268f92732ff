"""Training, validation and test sets that share no patient."""

from wsi_npc.cohort.splits.checking import check_split
from wsi_npc.cohort.splits.csv_file import read_split, write_split
from wsi_npc.cohort.splits.keeping import keep_split
from wsi_npc.cohort.splits.making import make_split
from wsi_npc.cohort.splits.summary import SubsetCount, summarise_split
from wsi_npc.cohort.splits.values import CohortSlide, Split, SplitOptions, SplitRow

__all__ = [
    "CohortSlide",
    "Split",
    "SplitOptions",
    "SplitRow",
    "SubsetCount",
    "check_split",
    "keep_split",
    "make_split",
    "read_split",
    "summarise_split",
    "write_split",
]
