"""What an operation does to errors, by its name in any framework."""

from enum import IntEnum
from functools import cache

from dtype_lint.model.quick_enums import quick


@quick
class Kind(IntEnum):
    OTHER = 0
    MOVES = 1  # It only rearranges values, so it adds no error.
    CASTS = 2
    COUNTS = 3  # It makes whole numbers.
    ADDS = 4  # The largest absolute error among its operands wins, and not the relative one.
    SUBTRACTS = 5
    SUMS = 6
    SCATTERS = 7  # It adds up many values, perhaps in half precision.
    MULTIPLIES = 8  # A matrix product.
    SIZES = 9  # It drops the sign.
    DIFFERS = 10  # It measures how far apart two tensors are.
    RANKS = 11
    COMPARES = 12


_NAMES = {
    Kind.MOVES: """clone cat concat concatv2 concatenate stack pack unpack split splitv index gather
        gatherv2 gathernd take takealongaxis indexselect embedding where select selectv2 selectn
        maskedfill maskedselect maskedscatter indexcopy indexfill fill full fulllike newfull tensor
        scalartensor repeat tile roll flip rev triu tril pad padv2 constantpadnd neg reshape squeeze
        expanddims transpose slice stridedslice dynamicslice dynamicupdateslice broadcastindim
        broadcastto identity identityn stopgradient readvariableop slicebackward selectbackward
        slicescatter selectscatter stage""",
    Kind.CASTS: "tocopy copy cast convertelementtype",
    Kind.COUNTS: "arange range iota",
    Kind.ADDS: "add addv2 addn addany biasadd lerp addcdiv addcmul",
    Kind.SUBTRACTS: "sub subtract rsub",
    Kind.SUMS: "sum mean reducesum nansum trace dot vdot",
    Kind.SCATTERS: """indexadd indexreduce indexput scatteradd scatterreduce cumsum cumprod
        unsortedsegmentsum segmentsum embeddingdensebackward embeddingbag""",
    Kind.MULTIPLIES: """mm addmm bmm baddbmm mv addmv matmul batchmatmulv2 batchmatmulv3 einsum
        dotgeneral convolution conv2d conv3d convgeneraldilated""",
    Kind.SIZES: "abs absolute square pow integerpow linalgvectornorm norm max min amax amin",
    Kind.DIFFERS: "mseloss dist smoothl1loss squareddifference",
    Kind.RANKS: "argmax argmin topk topkv2 sort",
    Kind.COMPARES: "eq ne lt le gt ge equal notequal less lessequal greater greaterequal",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
CLAMPS = frozenset(
    {"clamp", "clamp_min", "clamp_max", "clip", "clipbyvalue", "minimum", "maximum", "min", "max"}
)


@cache
def kind_of(name: str) -> Kind:
    plain = name.removeprefix("_foreach_").replace("_", "").replace("-", "").lower()
    return _KINDS.get(plain, Kind.OTHER)
