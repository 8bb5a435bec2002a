"""How a derived field saw its pictures. It fits only pictures that are cut in the same way."""

from collections.abc import Collection, Mapping, Sequence

from gandata._base.errors import UsageError
from gandata._dataset.pictures import CenterCrop
from gandata._format.kinds import Field, ImageField
from gandata._format.manifest import View
from gandata._order.buckets import AspectBuckets

Views = Mapping[str, View]  # one dataset's, by field. A field that was converted has none.
Cutting = CenterCrop | AspectBuckets | None


def view_of(cutting: Cutting) -> View:
    if isinstance(cutting, AspectBuckets):
        return View("buckets", cutting.sizes, 1, cutting.step, cutting.max_ratio, cutting.min_count)
    return View("crop", (cutting.size,), cutting.fraction) if cutting else View("whole")


def is_spatial(name: str, field: Field, views: Sequence[Views]) -> bool:
    """Whether it is an array that may depend on where the pixels are, as keypoints do."""
    is_blind = all(name in known and known[name].of == "nothing" for known in views)
    return len(field.shape) > 1 and not isinstance(field, ImageField) and not is_blind


def check_views(views: Sequence[Views], spatial: Collection[str], cutting: Cutting) -> None:
    ours = view_of(cutting)
    for name, view in ((n, known[n]) for known in views for n in spatial if n in known):
        if view.of in ("whole", "crop", "buckets") and not _agree(view, ours):
            raise UsageError(
                f"{name} was derived with {_shown(view)}, and this loader has {_shown(ours)}, so "
                f"it would not fit the pictures. Use the same size, or derive {name} again. If it "
                f"doesn't depend on the crop, pass unmoved=[{name!r}]."
            )


def _agree(derived: View, loaded: View) -> bool:
    if derived.of == loaded.of == "buckets":
        has_other_minimum = loaded.min_count not in (None, derived.min_count or 1)
        same = [(set(view.sizes), view.step, view.max_ratio) for view in (derived, loaded)]
        return not derived.sizes or (same[0] == same[1] and not has_other_minimum)
    return derived == loaded


def _shown(view: View) -> str:
    if view.of == "buckets":
        usual = View("buckets")
        names = [
            n for n in ("step", "max_ratio", "min_count") if getattr(view, n) != getattr(usual, n)
        ]
        given = [*map(str, view.sizes), *(f"{name}={getattr(view, name)}" for name in names)]
        return f"size=gandata.AspectBuckets({', '.join(given) or '...'})"
    if view.fraction != 1:
        return f"size=gandata.CenterCrop({view.sizes[0]}, fraction={view.fraction})"
    return f"size={view.sizes[0] if view.sizes else None}"
