"""Everything that the linter knows of one library."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from dtype_lint.frameworks.api import Table
from dtype_lint.frameworks.arrays import Framework
from dtype_lint.frameworks.training import Act
from dtype_lint.model.quick_enums import quick


@quick
class Builtin(Enum):
    """A kind of call that is no operation on tensors. The interpreter has a handler for each."""

    WRAPPER = auto()  # It returns its first argument, as far as dtypes go: `jit`, `vmap`.
    CALLS_FIRST = auto()  # It calls its first argument with the rest.
    COLLECTION = auto()
    SEQUENTIAL = auto()
    CAST_PARAMETER = auto()  # It makes a weight that is cast with its model.
    INITIALISED_PARAMETER = auto()  # It makes a weight that is float32 unless it is given a dtype.
    VARIABLE = auto()  # It makes a variable that no policy casts.
    SYMBOLIC_INPUT = auto()
    COND = auto()
    WHILE_LOOP = auto()
    SPREAD_WHILE_LOOP = auto()  # Its body takes the state as separate arguments.
    FORI_LOOP = auto()
    SCAN = auto()
    FINFO = auto()
    AS_DTYPE = auto()
    DTYPE_OF = auto()
    PROMOTE_TYPES = auto()
    FLOAT32 = auto()
    MODEL_DTYPE = auto()
    SOME_DTYPE = auto()
    POLICY = auto()
    AUTOCAST = auto()
    SET_DEFAULT_DTYPE = auto()
    SHAPE = auto()
    OBJECT = auto()
    TREE_MAP = auto()
    FUNCTIONAL_MODEL = auto()  # It takes its inputs, and then its outputs.


class Library(NamedTuple):
    """Dotted names are spelt as `canonical` gives them."""

    framework: Framework  # The kind of array that it computes with.
    packages: Mapping[str, Framework]  # What code is written in, if it imports each.
    nicknames: tuple[str, ...] = ()  # A project may hand the library on under these names.
    functions: tuple[Table, ...] = ()
    layers: tuple[Table, ...] = ()
    methods: Table | None = None  # Of its arrays.
    builtins: Mapping[Builtin, str] = {}  # Names, with spaces between.
    layer_bases: tuple[str, ...] = ()  # Prefixes of the base classes of users' layers.
    other_bases: tuple[str, ...] = ()  # Those of classes that only look like layers.
    cell_bases: tuple[str, ...] = ()  # Their carry must keep its dtype.
    plain_bases: tuple[str, ...] = ()  # They hold variables, but no policy casts anything.
    training_functions: Mapping[Act, str] = {}
    training_methods: Mapping[Act, str] = {}
    casts_every_array: bool = False  # Whatever array a layer holds is cast with the model.
    synonyms: Mapping[str, str] = {}
    reexports: Mapping[str, str] = {}  # A name that a module lacks is looked for in another.
    keras_versions: Mapping[str, int] = {}  # By package.
