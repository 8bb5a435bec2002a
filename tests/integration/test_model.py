"""Any sequence of edits, commands and kills: whatever opens equals a clean run's result.

MODEL_RUNS=45 makes it about 1,200 steps. With pytest's -s, it prints what it did.
"""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import gandata
from gandata import DatasetError
from tests.derive.test_derive import Killed
from tests.support.helpers import contents, convert, encoded, examples, noise, upload, write

TIME = 1.7e9  # of every file, as if all came from one archive
PARENTS = {"means": "photos", "ranks": "means"}
picks, kills = st.integers(0, 99), st.sampled_from([None] * 24 + list(range(24)))
done = Counter()


class Converted(NamedTuple):
    files: tuple  # each example's name, its picture's seed and its caption's number
    shards: int

    def values(self):
        return {
            f"{name}.bmp": {"image": noise(4, 4, 3, seed=seed), "caption": f"text {caption:03d}"}
            for name, seed, caption in self.files
        }

    def run(self, source, dest, **options):
        convert(source, dest, shards=self.shards, fields={"caption": ".txt"}, size=4, **options)


class Derived(NamedTuple):
    source: "Converted | Derived"
    factor: int
    has_version: bool

    def function(self, batch):
        if "image" in batch:
            totals = batch["image"].sum((1, 2, 3), np.int64)
            return {"total": totals * self.factor, "said": [c.upper() for c in batch["caption"]]}
        return {"rank": batch["total"] / self.factor, "label": batch["total"] % 3}

    def values(self):
        found = {}
        for key, example in self.source.values().items():
            batch = {name: np.array([value]) for name, value in example.items()}
            found[key] = {name: column[0] for name, column in self.function(batch).items()}
        return found

    def run(self, source, dest, **options):
        version = str(self.factor) if self.has_version else None
        gandata.derive(source, dest, self.function, batch_size=3, version=version, **options)


def write_source(folder, files):
    for name, seed, caption in files:
        picture = encoded(noise(4, 4, 3, seed=seed), "BMP")
        write(folder, {f"{name}.bmp": picture, f"{name}.txt": f"text {caption:03d}"})
        for ending in ("bmp", "txt"):
            os.utime(folder / f"{name}.{ending}", (TIME, TIME))


def finished(folder):
    """A dataset's files, or None if it doesn't open."""
    if not (folder / "gandata.json").exists():
        return None
    return {name: data for name, data in contents(folder).items() if not name.startswith(".")}


def assert_holds(found, values):
    assert found.keys() == values.keys()
    for key, fields in values.items():
        np.testing.assert_equal({name: found[key][name] for name in fields}, fields)


@contextlib.contextmanager
def dying_after(changes):
    """From that change to the disk on, every one fails, as if the process were gone."""
    left = [changes]

    def dying(real):
        def call(*arguments, **options):
            if left[0] is not None:
                left[0] -= 1
                if left[0] < 0:
                    raise Killed
            return real(*arguments, **options)

        return call

    calls = {name: dying(getattr(os, name)) for name in ("replace", "remove")}
    with mock.patch.multiple(os, **calls):
        try:
            yield
        except (Killed, DatasetError) as error:
            if left[0] is None or left[0] >= 0:
                raise
            raise Killed from error


class Machine(RuleBasedStateMachine):
    def __init__(self, bucket):
        super().__init__()
        self.root, self.remote = Path(tempfile.mkdtemp()), f"{bucket}/{uuid.uuid4().hex}"
        self.source, self.files = self.root / "source", {}
        self.made = {}  # by folder: what its finished dataset was made from
        self.cleans, self.published, self.is_copy_whole = {}, None, False

    def teardown(self):
        shutil.rmtree(self.root)

    @initialize(has_version=st.booleans())
    def begin(self, has_version):
        self.has_version = has_version
        for n in range(6):
            self.put(f"p{n:02d}", n, n)
        self.convert(False, 2, None)
        for name in PARENTS:
            self.derive(name, 1, False, None)
        self.publish(None, False)

    def put(self, name, seed, caption):
        self.files[name] = seed, caption
        write_source(self.source, [(name, seed, caption)])

    def name(self, pick):
        return sorted(self.files)[pick % len(self.files)]

    @rule(
        edits=st.lists(
            st.tuples(
                st.sampled_from(["add", "remove", "change", "caption", "swap", "rename", "touch"]),
                picks,
                picks,
            ),
            min_size=1,
            max_size=3,
        )
    )
    def edit(self, edits):
        for edit, first, second in edits:
            name, other, new = self.name(first), self.name(second), f"p{second:02d}"
            (seed, caption), path = self.files[name], self.source / f"{name}.bmp"
            done[edit] += 1
            if edit in ("add", "change"):
                self.put(new if edit == "add" else name, second, caption)
            elif edit == "caption":
                self.put(name, seed, second)
            elif edit == "touch":
                os.utime(path, (TIME + second,) * 2)
            elif edit == "swap" and name != other:
                aside = path.rename(self.root / "aside")
                (self.source / f"{other}.bmp").rename(path)
                aside.rename(self.source / f"{other}.bmp")
                self.files[name] = self.files[other][0], caption
                self.files[other] = seed, self.files[other][1]
            elif edit in ("remove", "rename") and len(self.files) > 3 and name != new:
                del self.files[name]
                for file in list(self.source.glob(f"{name}.*")):
                    file.replace(file.with_stem(new)) if edit == "rename" else file.unlink()
                self.files |= {new: (seed, caption)} if edit == "rename" else {}

    @rule(keeps_times=st.booleans())
    def copy_the_source(self, keeps_times):
        copy = shutil.copy2 if keeps_times else shutil.copy
        self.source = shutil.copytree(self.source, self.root / uuid.uuid4().hex, copy_function=copy)

    def clean(self, recipe):
        """The folder of a run that had no earlier work, from inputs that had none either."""
        if recipe not in self.cleans:
            source, dest = (self.root / uuid.uuid4().hex for _ in range(2))
            if isinstance(recipe, Converted):
                write_source(source, recipe.files)
            recipe.run(source if isinstance(recipe, Converted) else self.clean(recipe.source), dest)
            assert_holds(examples(dest), recipe.values())
            self.cleans[recipe] = dest
        return self.cleans[recipe]

    def command(self, name, source, recipe, overwrite, kill):
        """Returns whether it was refused."""
        dest, kind = self.root / name, type(recipe).__name__
        before = finished(dest)
        try:
            with dying_after(kill):
                recipe.run(source, dest, overwrite=overwrite)
        except Killed:
            done[f"{kind}: killed"] += 1
            if (now := finished(dest)) is None:
                self.made.pop(name, None)
            elif now != before:
                self.made[name] = recipe
            return False
        except DatasetError as error:
            done[f"{kind}: refused"] += 1
            assert not overwrite and "overwrite=True" in str(error) and finished(dest) == before
            return True
        done[f"{kind}: {'overwritten' if overwrite else 'finished'}"] += 1
        assert contents(dest) == contents(self.clean(recipe))
        self.made[name] = recipe
        return False

    @rule(overwrite=st.booleans(), shards=st.sampled_from([2, 2, 2, 3]), kill=kills)
    def convert(self, overwrite, shards, kill):
        recipe = Converted(tuple((name, *self.files[name]) for name in sorted(self.files)), shards)
        old = self.made.get("photos", recipe)
        is_refused = self.command("photos", self.source, recipe, overwrite, kill)
        assert is_refused == (old != recipe and not overwrite)

    @rule(
        name=st.sampled_from(list(PARENTS)),
        factor=st.sampled_from([None, None, 1, 2]),
        overwrite=st.sampled_from([False, False, True]),
        kill=kills,
    )
    def derive(self, name, factor, overwrite, kill):
        if (source := self.made.get(PARENTS[name])) is None:
            return
        old = self.made.get(name)
        recipe = Derived(source, factor or (old.factor if old else 1), self.has_version)
        is_refused = self.command(name, self.root / PARENTS[name], recipe, overwrite, kill)
        if old and not overwrite:
            before, now = old.source.values(), source.values()
            kept = [key for key in before if repr(before[key]) == repr(now.get(key))]
            if old.factor != recipe.factor or not kept:
                assert is_refused
            elif 2 * len(kept) > len(before):
                assert not is_refused

    @rule(kill=kills, factor=st.sampled_from([None, None, None, 2]))
    def run_the_whole_pipeline(self, kill, factor):
        self.convert(True, 2, None)
        self.derive("means", factor, factor is not None, kill)
        self.derive("ranks", None, False, None)

    @rule(names=st.sampled_from([["means"], ["ranks"], ["means", "ranks"], ["ranks", "means"]]))
    def join(self, names):
        names = ["photos", *names]
        if not self.made.keys() >= set(names):
            return
        ancestors = [self.made[name] for name in names]
        for recipe in ancestors:  # which grows meanwhile
            ancestors += [recipe.source] if isinstance(recipe, Derived) else []
        states = {(tuple(next(iter(r.values().values()))), self.state(r)) for r in ancestors}
        is_stale = len(states) > len(dict(states))  # two states of one dataset
        try:
            found = examples(gandata.join(*(self.root / name for name in names)))
        except DatasetError as error:
            done["join: refused"] += 1
            assert is_stale and "another state" in str(error)
            return
        done["join: opened"] += 1
        assert not is_stale
        for name in names:
            assert_holds(found, self.made[name].values())

    def state(self, recipe):
        return gandata.info(self.clean(recipe)).fingerprint

    @rule(
        part=st.sampled_from([None, "train", "train", "index", ("index", "train")]),
        old=st.booleans(),
    )
    def publish(self, part, old):
        """Another tool copies the dataset to a bucket, or a part of it, and a loader reads it."""
        if "photos" in self.made:
            files = finished(self.root / "photos")
            upload(self.remote, {n: data for n, data in files.items() if n.startswith(part or "")})
            self.published = self.published if part else self.made["photos"]
            self.is_copy_whole = not part
        self.read_through_the_cache(old)

    @rule(old=st.booleans())
    def read_through_the_cache(self, old):
        """With `old`, the dataset is read as one that lists no checksums of records."""
        unlisted = mock.patch("gandata._dataset.records.Records._checksums", return_value=None)
        try:
            with unlisted if old else contextlib.nullcontext():
                reader = gandata.Reader(self.remote, cache=self.root / "cache")
                found = {example["key"]: example for example in reader}
        except DatasetError:
            done["cache: refused"] += 1
            assert not self.is_copy_whole
            return
        done["cache: read"] += 1
        assert_holds(found, self.published.values())

    @invariant()
    def whatever_opens_equals_a_clean_run(self):
        done["steps"] += 1
        for name in ("photos", *PARENTS):
            right = finished(self.clean(self.made[name])) if name in self.made else None
            assert finished(self.root / name) == right, name


def test_nothing_is_stale_after_any_sequence_of_steps(s3, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    runs = int(os.environ.get("MODEL_RUNS", 3))
    chosen = settings(max_examples=runs, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Machine(s3), settings=chosen)
    print(dict(sorted(done.items())))
