"""The steps of training that the analysis follows."""

from enum import Enum, auto

from dtype_lint.model.quick_enums import quick


@quick
class Act(Enum):
    # A library's record lists the functions and methods for each of these.
    MAKE_SCALER = auto()
    MAKE_OPTIMIZER = auto()
    MAKE_SCALING_OPTIMIZER = auto()  # It divides by a loss scale, or expects its caller to.
    GIVE_WEIGHTS = auto()  # To an optimizer that exists.
    SET_POLICY = auto()
    SCALE = auto()
    SCALE_FOR_OPTIMIZER = auto()  # The optimizer unscales by itself.
    BACKWARD = auto()
    GRADIENT = auto()  # The gradients are returned.
    UNSCALE = auto()
    READ_SCALE = auto()
    CLIP = auto()
    STEP = auto()
    APPLY_GRADIENTS = auto()
    UPDATE_SCALE = auto()
    FIT = auto()

    # The analysis makes these.
    SCALER_STEP = auto()
    HAND_OVER_SCALER = auto()  # To code that is out of sight.
    ENTER_AUTOCAST = auto()
    FORWARD = auto()
    CAST_MODEL = auto()
    ATTACH_LAYER = auto()
    MOVE_NEW_LAYER = auto()
    MAKE_TRAINER = auto()
    PREPARE = auto()  # For a trainer, which then expects to run the backward pass.
    HAND_TO_TRAINER = auto()  # It runs the whole loop.
    TRAINERS_BACKWARD = auto()
    TRAINERS_CLIP = auto()

    # And these, only while it looks for set-ups.
    MAKE_AUTOCAST = auto()
    BUILD_MODEL = auto()
    LOAD_MODEL = auto()
    RUN_MODEL = auto()
    CAST_PART = auto()
    CAST_TREE = auto()
    SET_DEFAULT_DTYPE = auto()
    REGISTER_MODEL = auto()
