"""What gandata decides about image files when no option says. Read the rules in this order:

1. `archives.to_open` chooses the archives that are opened.
2. `RULES` see only a `Summary` of the listing, so they decide alike wherever it was listed.
3. `unreadable.problems` names the images that would otherwise be passed over.

A rule takes the one sensible reading and says so, or it stops and names the option for each
reading. What the pixels show is judged later, in `_write/verdicts.py`.
"""

from gandata._sources.rules import beside, folders, pairs
from gandata._sources.rules.ruling import Ruling
from gandata._sources.rules.summary import Summary

# The rules that patterns replace. With `--images`, the user has said what the paths mean.
_OF_THE_LAYOUT = (
    folders.documentation_is_no_data,
    pairs.masks_are_no_examples,
    folders.read_layout,
    folders.splits_are_not_classes,
    folders.deeper_splits_are_not_merged,
    folders.file_names_give_splits,
    pairs.parallel_folders_may_be_pairs,
    pairs.parts_of_a_sample_belong_together,
    folders.storage_is_no_class,
    folders.subfolders_join_their_class,
)
RULES = (
    beside.json_keys_have_kinds,
    beside.captions_are_stored,
    beside.class_files_are_labels,
    beside.arrays_are_offered,
    *_OF_THE_LAYOUT,
)


def apply(summary: Summary, ruling: Ruling) -> Ruling:
    for rule in RULES:
        if not (ruling.options.images and rule in _OF_THE_LAYOUT):
            ruling = rule(summary, ruling) or ruling
    return ruling
