"""Turn what the interpreter saw one function do to models into set-ups."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator

from dtype_lint.analysis import heuristics, paths, queries
from dtype_lint.analysis.domain import dtypes
from dtype_lint.analysis.domain.events import Event, Trace
from dtype_lint.analysis.domain.frames import Region, Site
from dtype_lint.analysis.domain.modules import Module
from dtype_lint.analysis.domain.objects import Class, Instance, Layer, Model, ModelCast, Trainer
from dtype_lint.analysis.domain.values import NONE, DtypeObject, Items, Text, Value, options_of
from dtype_lint.analysis.interpreter import models
from dtype_lint.frameworks import ENTRY_POINTS, ops
from dtype_lint.frameworks.arrays import JAX, TORCH
from dtype_lint.frameworks.training import Act
from dtype_lint.model import setups
from dtype_lint.model.halves import BOTH, NEITHER, Halves
from dtype_lint.model.setups import Part, Precision
from dtype_lint.setups import records
from dtype_lint.setups.records import Definition, SetUp

_HANDED = (Act.PREPARE, Act.HAND_TO_TRAINER)
_KEPT = "_keep_in_fp32_modules"


class Reader:
    """`relative` gives the path of a module within the project."""

    def __init__(self, trace: Trace, relative: Callable[[Module], str], is_script: bool) -> None:
        self._trace, self._relative, self._is_script = trace, relative, is_script
        self._under_autocast: set[ModelCast] = set()

    def setups(self) -> list[SetUp]:
        found = [*self._autocasts(), *self._trainers(), *self._builds(), *self._defaults()]
        found += [*self._policies(), *self._trees(), *self._casts()]
        has_half = any(each.request or each.is_half for each in found)
        return [*self._with_parts(found), *(() if has_half else self._float32_training())]

    def registered(self) -> list[Definition]:
        return [each for e in self._of(Act.REGISTER_MODEL) for each in self._classes(e.subject)]

    def _of(self, *acts: Act) -> list[Event]:
        return [each for each in self._trace if each.act in acts]

    def _definition(self, site: Site, node: ast.AST | None = None) -> Definition:
        module = site.frame.module
        line = getattr(node or site.statement, "lineno", 0)
        return self._relative(module), module.top_level_name(line)

    def _classes(self, model: Value, depth: int = 0) -> list[Definition]:
        """Return a model's class, and those of the models that it was given."""
        cls = model.cls if isinstance(model, Instance) else model
        own = []
        if isinstance(cls, Class) and cls.framework:
            own = [(self._relative(cls.module), cls.module.top_level_name(cls.definition.lineno))]
        given = getattr(model, "arguments", None)
        inner = given.all() if given else []
        for field in (
            ("children", "items", "options", "others") if not isinstance(model, Trainer) else ()
        ):
            held = getattr(model, field, None)
            inner = [*inner, *held] if isinstance(held, list) else inner
        return own + [each for v in inner if depth < 4 for each in self._classes(v, depth + 1)]

    def _setup(
        self, node: ast.AST, site: Site, precision: Precision, model: Value | None, *types: Halves
    ) -> SetUp:
        """`types` are the half types that are named, and then those that are possible."""
        stack, classes = paths.call_stack(site), self._classes(model or NONE)
        holders = (self._definition(site, node), *map(self._definition, stack[1:]))
        is_own = bool(classes) or isinstance(model, Layer)
        subject = records.OWN if is_own else records.UNKNOWN
        if getattr(model, "is_downloaded", False):
            subject = records.DOWNLOADED
        elif isinstance(model, Instance) and not any(map(model.cls.find, ENTRY_POINTS)):
            is_a_base = model.arguments is None and not model.cls.find("__init__")
            subject = records.UNKNOWN if is_a_base or model.cls is site.frame.owner else subject
        return SetUp(
            holders[0][0],
            getattr(node, "lineno", 1),
            precision,
            tuple(sorted(each.value for each in types[0])),
            types[0] != types[1],
            subject=subject,
            strength=records.PART if isinstance(model, Layer) and model.api else records.DECIDES,
            classes=tuple(dict.fromkeys(classes)),
            holders=tuple(dict.fromkeys(holders)),
            awaits_caller=subject == records.UNKNOWN and (model is None or len(stack) == 1),
        )

    def _inside_a_layer(self, found: SetUp, site: Site) -> SetUp:
        """What a layer does to its own parts adds to how they run, and narrows nothing."""
        if found.subject == records.UNKNOWN:
            found = found._replace(subject=records.OWN, classes=(self._definition(site),))
        return found._replace(strength=records.PART)

    def _autocasts(self) -> Iterator[SetUp]:
        for made in self._of(Act.MAKE_AUTOCAST):
            region = getattr(made.subject, "region", None)
            assert region is not None
            runs = [e for e in self._of(Act.RUN_MODEL) if e.region and e.region.call is made.node]
            root = paths.call_stack(runs[0].site if runs else made.site)[-1].frame
            is_in_a_pass = getattr(root.node, "name", "") in (*ENTRY_POINTS, "backward")
            is_sure = region.named and "enabled" not in made.arguments.keywords
            subjects: list[Value | None] = [each.subject for each in runs]
            if not runs and (is_sure or self._of(Act.BACKWARD)):
                subjects = [None]
            for model in subjects:
                cast = self._cast_of(model)
                precision = setups.CAST_UNDER_AUTOCAST if cast else setups.AUTOCAST
                found = self._setup(
                    made.node, made.site, precision, model, region.named, region.possible
                )
                holders = (*found.holders, *(self._definition(each.site) for each in runs))
                found = found._replace(holders=tuple(dict.fromkeys(holders)))
                if model is None and not self._runs_anything(region):
                    found = found._replace(subject=records.OWN)
                yield self._inside_a_layer(found, made.site) if is_in_a_pass else found

    def _runs_anything(self, region: Region) -> bool:
        """A context that nothing is seen to enter says nothing of which model runs in it."""
        entered = (e for e in self._of(Act.ENTER_AUTOCAST) if e.region and e.region[0] is region[0])
        return any(
            not any(isinstance(each, ast.Yield) for each in ast.walk(event.site.statement))
            for event in entered
        )

    def _cast_of(self, model: Value | None) -> ModelCast | None:
        """Return the cast of a model that autocast or a trainer runs."""
        cast: ModelCast | None = getattr(model, "cast", None)
        if cast is None or not _is_chosen(cast.dtype):
            return None
        if cast.dtype.named == cast.dtype.possible:
            self._under_autocast.add(cast)
        return cast

    def _trainers(self) -> Iterator[SetUp]:
        events = self._of(Act.MAKE_TRAINER, *_HANDED)
        for trainer in dict.fromkeys(each.subject for each in events):
            if not isinstance(trainer, Trainer):
                continue
            handed = (e for e in events if e.subject is trainer and e.act in _HANDED)
            given: list[Value | None] = [model for each in handed for model in _models_in(each)]
            for model in given or [None]:
                is_mixed = any(each.dtype for each in trainer.requests)
                weights = setups.CAST if is_mixed and self._cast_of(model) else setups.FLOAT32
                found = self._setup(trainer.node, trainer.made_at, weights, model, NEITHER, NEITHER)
                holders = (*found.holders, *(self._definition(each.site) for each in events))
                found = found._replace(holders=tuple(dict.fromkeys(holders)))
                yield from (found._replace(request=each) for each in trainer.requests)

    def _casts(self) -> Iterator[SetUp]:
        plain = {getattr(e.subject, "cast", None) for e in self._of(Act.RUN_MODEL) if not e.region}
        plain -= {getattr(e, "cast", None) for each in self._of(*_HANDED) for e in _models_in(each)}
        for event in self._of(Act.CAST_MODEL, Act.LOAD_MODEL):
            model, site = event.subject, event.site
            cast: ModelCast | None = getattr(model, "cast", None)
            asked = models.asked_to_load(event.arguments) if event.act is Act.LOAD_MODEL else None
            if cast and _is_chosen(cast.dtype) and cast not in self._under_autocast - plain:
                types = cast.dtype.named, cast.dtype.possible
                follows = records.ALWAYS * (getattr(asked and asked[0], "text", "") == "auto")
            elif event.act is Act.LOAD_MODEL and asked is None and isinstance(model, Instance):
                types, follows = (NEITHER, BOTH), records.SINCE_VERSION_5
            else:
                continue
            found = self._setup(event.node, site, setups.CAST, model, *types)
            found = found._replace(follows_checkpoint=follows)
            if event.act is Act.LOAD_MODEL and isinstance(model, Instance):
                found = _with_kept_modules(found, model.cls)
            yield from self._of_a_whole_or_a_part(found, event)

    def _of_a_whole_or_a_part(self, found: SetUp, event: Event) -> Iterator[SetUp]:
        frame = event.site.frame
        owner = frame.instance if frame.instance and frame.instance.cls.framework else None
        is_whole = heuristics.spelt_name(event.node) == "self" or owner is None
        if is_whole or found.family != "torch":
            yield found
            return
        if found.classes or found.subject == records.UNKNOWN:
            yield self._inside_a_layer(found, event.site)
        is_written_here = re.search("16|half", ast.unparse(event.node))
        if frame.constructing and is_written_here and found.half_types and not found.is_open:
            yield self._as_built(found, owner)

    def _as_built(self, found: SetUp, owner: Value | None) -> SetUp:
        classes = tuple(self._classes(owner or NONE))
        return found._replace(
            precision=setups.FLOAT32, subject=records.OWN, classes=classes, strength=records.PART
        )

    def _builds(self) -> Iterator[SetUp]:
        for event in self._of(Act.BUILD_MODEL):
            model, frame = event.subject, event.site.frame
            framework = model.cls.framework if isinstance(model, Instance) else model.framework
            for key in ("dtype", "torch_dtype", "param_dtype"):
                value, written = event.arguments.keywords.get(key, (NONE, event.node))
                dtype = _dtype_in(value)
                is_passed_on = frame.is_in_layer() and not (dtype and dtype.named)
                if dtype is None or is_passed_on or not _is_chosen(dtype):
                    continue
                is_mixed = "mixed" in getattr(value, "text", "") or (framework, key) == (
                    JAX,
                    "dtype",
                )
                precision = setups.AUTOCAST if is_mixed else setups.CAST
                whole = frame.instance if isinstance(model, Layer) and framework != TORCH else None
                types = dtype.named, dtype.possible
                found = self._setup(written, event.site, precision, whole or model, *types)
                found = found._replace(family=framework.family)
                yield from self._of_a_whole_or_a_part(found, event)

    def _defaults(self) -> Iterator[SetUp]:
        changes = self._of(Act.SET_DEFAULT_DTYPE)
        for change in changes[:1]:
            dtype = change.subject
            assert isinstance(dtype, DtypeObject)
            later = self._trace[self._trace.index(change) :]
            made = (e for e in later if e.act in (Act.BUILD_MODEL, Act.LOAD_MODEL))
            built: list[Value | None] = [e.subject for e in made if not e.site.frame.is_in_layer()]
            precision = setups.MADE_IN_HALF if changes[1:] else setups.HALF_BY_DEFAULT
            for model in built or [None] if _is_chosen(dtype) else ():
                yield self._setup(
                    change.node, change.site, precision, model, dtype.named, dtype.possible
                )

    def _policies(self) -> Iterator[SetUp]:
        for event in self._of(Act.SET_POLICY):
            given = next(iter(event.arguments.all()), NONE)
            for policy in options_of(given):
                dtype = dtypes.as_dtype(policy) or dtypes.SOME
                precisions = [setups.AUTOCAST, setups.CAST]
                if isinstance(policy, Text):
                    precisions = [setups.AUTOCAST if "mixed" in policy.text else setups.CAST]
                is_restored = policy is NONE or isinstance(policy, Items)
                for each in precisions if dtype.possible and not is_restored else ():
                    types = dtype.named, dtype.possible
                    found = self._setup(event.node, event.site, each, None, *types)
                    yield found._replace(family="keras", awaits_caller=not event.site.frame.caller)

    def _trees(self) -> Iterator[SetUp]:
        for event in self._of(Act.CAST_TREE):
            for dtype in (each.asked for each in queries.sources(event.subject, ops.ALIASES)):
                if dtype is not None and _is_chosen(dtype):
                    types = dtype.named, dtype.possible
                    found = self._setup(event.node, event.site, setups.CAST, None, *types)
                    yield found._replace(family="jax", awaits_caller=not event.site.frame.caller)

    def _float32_training(self) -> Iterator[SetUp]:
        if self._is_script and self._of(Act.BACKWARD):
            for run in self._of(Act.RUN_MODEL):
                if isinstance(run.subject, Instance) and run.subject.arguments is not None:
                    yield self._setup(
                        run.node, run.site, setups.FLOAT32, run.subject, NEITHER, NEITHER
                    )

    def _with_parts(self, found: list[SetUp]) -> Iterator[SetUp]:
        wholes = [e for e in self._of(Act.CAST_MODEL) if not e.site.frame.is_in_layer()]
        start = self._trace.index(wholes[-1]) if wholes else 0
        events = [each for each in self._trace[start:] if each.act is Act.CAST_PART]
        parts = tuple(dict.fromkeys(_parts(events)))
        if not parts:
            yield from found
            return
        before = paths.conditions(wholes[-1].site) if wholes else {}
        is_optional = any(paths.conditions(each.site).keys() - before.keys() for each in events)
        for each in found:
            yield from [each] * (is_optional or each.strength == records.PART)
            if each.strength != records.PART:
                yield each._replace(parts=(*each.parts, *parts))
        for event in events if not any(each.strength != records.PART for each in found) else ():
            _, dtype, part = event.arguments.values
            if isinstance(dtype, DtypeObject) and dtype.named:
                types = dtype.named, dtype.named
                own = self._setup(event.node, event.site, setups.CAST, part, *types)
                if own.classes:
                    yield own._replace(strength=records.PART)
                if isinstance(event.subject, Instance):
                    yield self._as_built(own, event.subject)._replace(parts=parts)


def _is_chosen(dtype: DtypeObject) -> bool:
    """`part.to(x.dtype)` decides nothing."""
    return bool(dtype.possible) and dtype.of is None and dtype is not dtypes.MODEL_DTYPE


def _dtype_in(value: Value) -> DtypeObject | None:
    options = map(dtypes.as_dtype, options_of(value))
    return next((each for each in options if each and each.possible), None)


def _models_in(event: Event) -> Iterator[Value]:
    given = event.arguments
    pairs = zip(given.values, given.nodes, strict=True)
    for value, written in ((o, node) for v, node in pairs for o in options_of(v)):
        if isinstance(value, Instance):
            yield from [value] * bool(value.cls.framework)
        elif isinstance(value, Model | Class) or event.act is Act.HAND_TO_TRAINER:
            is_a_loader = getattr(value, "is_downloaded", False) and event.act is Act.PREPARE
            name = heuristics.spelt_name(written)
            yield from [value] * (not is_a_loader or heuristics.MODEL.fits(name, ()))
        elif heuristics.MODEL.fits(heuristics.spelt_name(written), event.site.frame.names):
            yield value


def _parts(events: Iterable[Event]) -> Iterator[Part]:
    for event in events:
        name, dtype, _ = event.arguments.values
        assert isinstance(name, Text) and isinstance(dtype, DtypeObject)
        owner = event.subject.cls.definition.name if isinstance(event.subject, Instance) else ""
        if dtype is dtypes.FLOAT32:
            yield Part(owner, name.text, "float32")
        elif len(dtype.named) == 1 and dtype.named == dtype.possible:
            yield Part(owner, name.text, next(iter(dtype.named)).value)


def _with_kept_modules(found: SetUp, cls: Class) -> SetUp:
    """transformers keeps its plain list in float32 under float16 only, and diffusers under both."""

    def listed(field: str) -> tuple[Part, ...]:
        written = next((each.fields[field] for each in cls.lineage if field in each.fields), None)
        words = (getattr(each, "value", None) for each in getattr(written, "elts", ()))
        return tuple(Part("", e.rpartition(".")[2], "float32") for e in words if isinstance(e, str))

    bases = (*cls.bases, *(each.definition.name for each in cls.lineage))
    if any(each.endswith("ModelMixin") for each in bases):
        return found._replace(parts=listed(_KEPT))
    return found._replace(parts=listed(f"{_KEPT}_strict"), float16_parts=listed(_KEPT))
