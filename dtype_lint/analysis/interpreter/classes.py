"""The project's classes: their bases, their instances, and calling one as a layer."""

import ast

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain import dtypes
from dtype_lint.analysis.domain.frames import Frame
from dtype_lint.analysis.domain.modules import CONSTRUCTORS
from dtype_lint.analysis.domain.objects import Arguments, Class, External, Function, Instance, Layer
from dtype_lint.analysis.domain.values import (
    FALSE,
    NONE,
    SETTING,
    UNKNOWN,
    Choice,
    Dtype,
    Items,
    Value,
)
from dtype_lint.analysis.heuristics import Named
from dtype_lint.analysis.interpreter import (
    calls,
    functions,
    layers,
    names,
    parts,
    surveys,
    tensors,
    training,
)
from dtype_lint.analysis.interpreter.state import ActiveFrame, State
from dtype_lint.frameworks import OTHER_BASES, library_of_base
from dtype_lint.frameworks.arrays import JAX, KERAS, NO_FRAMEWORK, TF, TORCH, Framework
from dtype_lint.frameworks.training import Act

_LONGEST_LINEAGE = 24


def define(node: ast.ClassDef, frame: ActiveFrame, outer: Frame | None) -> Class:
    state, module = frame.state, frame.module
    if node in state.classes:
        return state.classes[node]
    cls = state.classes[node] = Class(node, module, outer)
    cls.record = any(map(_is_dataclass, node.decorator_list))
    unresolved = False
    for base_node in (
        () if cls.record and not cls.methods.keys() - {"__post_init__"} else node.bases
    ):
        base = names.evaluate_in(state, module, base_node, outer)
        base = base.options[0] if isinstance(base, Choice) else base
        if isinstance(base, External):
            cls.bases.append(base.name)
        if isinstance(base, Class):
            cls.lineage += [each for each in base.lineage if each not in cls.lineage]
            cls.framework, cls.keras = cls.framework or base.framework, cls.keras or base.keras
            cls.declared |= base.declared
            cls.bases += base.bases
            cls.casts_every_array |= base.casts_every_array
        elif isinstance(base, External) and (library := library_of_base(base.name)):
            cls.framework, cls.keras, cls.declared = library.framework, base.keras, True
            cls.casts_every_array = library.casts_every_array
        else:
            cls.record |= isinstance(base, External) and base.name.endswith("NamedTuple")
            unresolved |= not (isinstance(base, External) and base.name.startswith(OTHER_BASES))
    del cls.lineage[_LONGEST_LINEAGE:]
    if unresolved and not cls.framework:
        cls.framework = _framework_by_methods(cls)
    if cls.framework == KERAS and TF in module.frameworks:
        cls.framework = TF
    return cls


def _is_dataclass(decorator: ast.expr) -> bool:
    named = getattr(decorator, "func", decorator)
    return "dataclass" in (getattr(named, "id", None), getattr(named, "attr", None))


def _framework_by_methods(cls: Class) -> Framework:
    """Recognise a layer whose base class is outside the project."""
    frameworks = cls.module.frameworks
    if "forward" in cls.methods and TORCH in frameworks:
        is_autograd_function = cls.methods["forward"].decorator_list and "backward" in cls.methods
        return NO_FRAMEWORK if is_autograd_function else TORCH
    if "call" in cls.methods and frameworks & {TF, KERAS}:
        return KERAS
    return (
        JAX
        if "__call__" in cls.methods and "dtype" in cls.fields and JAX in frameworks
        else NO_FRAMEWORK
    )


def instantiate(cls: Class, arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    if cls.record and not cls.framework:
        fields = dict(zip(cls.fields, arguments.values, strict=False))
        fields |= {name: value for name, (value, _) in arguments.keywords.items()}
        return Items(list(fields.values()), UNKNOWN, list(fields))
    if frame.state.finds_setups:
        return surveys.build_model(cls, arguments, node, frame)
    if not cls.framework and cls.module is not frame.state.module and not cls.find("__call__"):
        return SETTING
    places = [*range(len(arguments.values)), *arguments.keywords]
    kinds = zip(places, map(functions.kind_of, arguments.all()), strict=True)
    dtype = arguments.keyword("dtype")
    pinned = cls.framework.has_policy and _pins(arguments)
    key = (
        cls,
        pinned and (layers.storage_dtype_in(arguments) or True),
        frozenset([kind for kind in kinds if kind[1] is not None and kind[0] != "dtype"]),
    )
    if dtype is not None and cls.framework == JAX:
        key = cls, _pins(arguments), key[2]
    state = frame.state
    if key not in state.instances:
        state.instances[key] = Instance(cls, arguments)
        state.instances[key].pinned = pinned
        state.first_instances.setdefault(cls, state.instances[key])
    if cls.framework == JAX and any("dtype" in owner.fields for owner in cls.lineage):
        position = _field_names(cls).index("dtype")
        if arguments.get(position, "dtype") is None and not arguments.starred:
            is_costly = not heuristics.NORM.fits(cls.definition.name, frame.names)
            is_sublayer = bool(frame.instance and frame.instance.cls.framework)
            calls.note_missing_dtype(node, frame, is_costly, takes_parents=is_sublayer)
    return state.instances[key]


def annotated_layer(parameter: ast.arg, frame: ActiveFrame) -> Instance | None:
    """Return the sublayer that a constructor's parameter is annotated as."""
    annotation = parameter.annotation
    if not isinstance(annotation, ast.Name) or annotation.id not in frame.module.bindings:
        return None
    if frame.state.finds_setups or heuristics.named_as(parameter.arg, frame.names) is Named.NUMBER:
        return None  # A config would cost an import.
    cls = names.evaluate_in(frame.state, frame.module, annotation)
    is_layer = isinstance(cls, Class) and cls.framework and cls.find(cls.framework.entry)
    return any_instance(cls, frame.state) if is_layer and isinstance(cls, Class) else None


def any_instance(cls: Class, state: State) -> Instance:
    if cls not in state.first_instances:
        state.first_instances[cls] = Instance(cls, None)
    return state.first_instances[cls]


def given_models(instance: Instance) -> list[Value]:
    given = instance.arguments.all() if instance.arguments else []
    return [
        e for e in given if isinstance(e, Layer) or (isinstance(e, Instance) and e.cls.framework)
    ]


def _pins(arguments: Arguments) -> bool:
    """Tell whether a layer is told to compute in float32."""
    dtype = dtypes.as_dtype(arguments.keyword("dtype") or NONE)
    return (dtype is not None and dtype.kind is Dtype.WIDE) or arguments.keyword(
        "autocast"
    ) is FALSE


def note_base_arguments(instance: Instance, arguments: Arguments) -> None:
    """Handle `super().__init__(dtype="float32")` in a Keras layer."""
    instance.pinned |= instance.cls.framework.has_policy and _pins(arguments)


def _field_names(cls: Class) -> list[str]:
    return list(dict.fromkeys(name for owner in reversed(cls.lineage) for name in owner.fields))


def build(instance: Instance, frame: ActiveFrame) -> None:
    """Run the constructors, so that the attributes are known."""
    instance.built = True
    cast, instance.cast = instance.cast, None  # That came after the constructor.
    cls, arguments = instance.cls, instance.arguments or Arguments([], [], {}, starred=True)
    if cls.framework == JAX and not cls.find("__init__"):
        _set_fields(instance, arguments, frame)
    for name in CONSTRUCTORS:
        owner = cls.find(name)
        if owner is None or (name in ("build", "setup") and cls.framework in ("", TORCH)):
            continue
        method = Function(owner.methods[name], owner.module, owner.outer, owner, instance)
        if owner.module is not frame.state.module and not calls.is_worth_following(
            method, arguments
        ):
            continue
        if (
            name == "build"
            and owner.module is frame.state.module
            and not owner.module.outline(method.definition).makes_tensors
        ):
            frame.state.contexts[method.definition] += 1  # it only builds sublayers
        elif name == "__init__" and instance.arguments is not None:
            functions.call(method, arguments, _NO_NODE, frame)
        else:
            functions.run_root(method, frame.state)
    instance.cast = cast
    if cls.framework == TORCH and (instance.weights or frame.state.scenario.parts):
        parts.finish_building(instance, frame)


_NO_NODE = ast.Constant(None)


def _set_fields(instance: Instance, arguments: Arguments, frame: Frame) -> None:
    """Bind the dataclass fields of a Flax module."""
    cls = instance.cls
    for position, name in enumerate(_field_names(cls)):
        value = arguments.get(position, name)
        is_dtype = heuristics.named_as(name, frame.names) is Named.DTYPE
        if is_dtype and not heuristics.STORAGE_DTYPE.fits(name, frame.names):
            given = dtypes.as_dtype(value or NONE)
            wide = given is not None and given.kind is Dtype.WIDE
            instance.attributes[name] = dtypes.INTENDED_FLOAT32 if wide else dtypes.MODEL_DTYPE
        elif value is not None:
            instance.attributes[name] = value
        elif not any(owner.fields.get(name) for owner in cls.lineage):
            instance.attributes[name] = SETTING


def call(instance: Instance, arguments: Arguments, node: ast.expr, frame: ActiveFrame) -> Value:
    cls = instance.cls
    if frame.state.finds_setups and cls.framework:
        return surveys.run_model(instance, node, frame)
    if not instance.built:
        build(instance, frame)
    if frame.region is not None and cls.framework:
        training.note(Act.FORWARD, node, frame, instance, arguments)
    entry = cls.framework.entry
    owner = cls.find(entry) or cls.find(entry := "__call__")
    if owner is None:
        if base := layers.inherited(instance, node, frame):
            return layers.call(base, arguments, node, frame)
        return calls.unknown(arguments, node, frame, layer=bool(cls.framework))
    method = Function(owner.methods[entry], owner.module, owner.outer, owner, instance)
    if entry == "call":
        arguments = _autocast(method, instance, arguments, frame)
    elif cls.framework and not instance.cast and (frame.constructing or not frame.is_in_layer()):
        # The float32 example of a script or a constructor says nothing about a half-precision run.
        values = [UNKNOWN if value.dtype is Dtype.WIDE else value for value in arguments.values]
        keywords = {
            name: each
            for name, each in arguments.keywords.items()
            if each[0].dtype is not Dtype.WIDE
        }
        arguments = Arguments(values, arguments.nodes, keywords, arguments.starred)
    return functions.call(method, arguments, node, frame)


def _autocast(
    method: Function, instance: Instance, arguments: Arguments, frame: ActiveFrame
) -> Arguments:
    """Cast as Keras does: every floating argument in Keras 3, the first one in Keras 2."""
    everything = instance.cls.keras == 3
    first = next((parameter.arg for parameter in functions.positional(method)), "")
    is_integral = heuristics.named_as(first, frame.names) in (Named.COUNT, Named.MASK)
    by_mistake = layers.storage_dtype_in(instance.arguments)
    foreign, dtype = (
        ((Dtype.HALF,), dtypes.FLOAT32 if by_mistake else dtypes.INTENDED_FLOAT32)
        if instance.pinned
        else ((Dtype.WIDE, Dtype.NUMPY, Dtype.NOT_HALF), dtypes.MODEL_DTYPE)
    )

    def cast_one(value: Value, node: ast.expr) -> Value:
        if value.dtype not in foreign or (value.dtype is Dtype.NOT_HALF and is_integral):
            return value
        result = tensors.cast(value, node, frame, dtype)
        result.dtype_node = by_mistake
        return result

    # Were it to call itself, its closure would be a cycle that holds the whole file.
    def cast(value: Value, node: ast.expr) -> Value:
        if not isinstance(value, Items):
            return cast_one(value, node)
        items = [cast_one(item, node) for item in value.items]
        return Items(items, value.rest and cast_one(value.rest, node), value.names)

    values = [
        cast(value, arguments.nodes[index]) if everything or index == 0 else value
        for index, value in enumerate(arguments.values)
    ]
    keywords = {
        name: (cast(value, node) if everything or name == first else value, node)
        for name, (value, node) in arguments.keywords.items()
    }
    return Arguments(values, arguments.nodes, keywords, arguments.starred)
